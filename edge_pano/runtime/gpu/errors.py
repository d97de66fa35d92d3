"""What can go wrong on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_pano.common.errors import EdgePanoError

WORKSPACE_VARIABLE = "EDGE_PANO_WORKSPACE_MB"
SMALLER_JOB = "close other programs that use the GPU, or use a narrower --band or a lower --pixels-per-degree"


class GpuError(EdgePanoError):
    """The GPU or its software cannot be used."""


class Rejected(GpuError):
    """One engine did not build, load or prove itself. Another may."""


class OutOfMemory(GpuError):
    """Never a reason to try a safer precision, which needs more."""

    @classmethod
    def to_run(cls, detail: str) -> "OutOfMemory":
        return cls(f"GPU memory ran out for the engine and its frames ({detail}); {SMALLER_JOB}")

    @classmethod
    def to_build(cls, detail: str, workspace_mb: int) -> "OutOfMemory":
        return cls(
            f"GPU memory ran out while building the engine with {workspace_mb} MB of workspace ({detail}); "
            f"set {WORKSPACE_VARIABLE}={max(1, workspace_mb // 2)} in the environment, {SMALLER_JOB}"
        )

    @classmethod
    def of_workspace(cls, wanted_mb: int, workspace_mb: int) -> "OutOfMemory":
        return cls(
            f"the engine needs {wanted_mb} MB of workspace, and may take {workspace_mb}; if the GPU has the room, "
            f"set {WORKSPACE_VARIABLE}={wanted_mb} or more in the environment; else {SMALLER_JOB}"
        )


@contextmanager
def no_silent_cpu(backend: str) -> Iterator[None]:
    """A vehicle must not drop to the CPU unnoticed, so a failure stops it, and says how to choose the CPU."""
    try:
        yield
    except GpuError as error:
        raise EdgePanoError(
            f"the back end {backend} cannot start: {error}. `edge-pano doctor` checks this machine, "
            "and --backend cpu runs without the GPU"
        ) from None
