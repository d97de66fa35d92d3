"""`edge-pano bench`."""

from typing import Annotated

from typer import Option

from edge_pano.cli.options import BackendOption, BundleArgument


def bench(
    bundle: BundleArgument,
    backend: BackendOption = None,
    frames: Annotated[int, Option(min=1, max=100_000, help="How many frames to time.")] = 30,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time a bundle, from a decoded frame to its labels: p50, p95, each stage and, on a GPU, each precision."""
    from edge_pano.runtime.timing import benchmark

    timing = benchmark(bundle, backend, frames)
    print(timing.model_dump_json() if json else timing.table())
