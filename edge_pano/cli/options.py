"""Options that several commands share. Left out, each VIEW option is inherited from the run or bundle."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edge_pano.cli import completion

BundleArgument = Annotated[Path, Argument(help="A folder that `export` wrote, or engines/street.")]
BackendOption = Annotated[
    str | None,
    Option(
        help="tensorrt, cuda, openvino, onnxruntime, or cpu. The default is the fastest installed.",
        autocompletion=completion.backends,
    ),
]
COMPLETIONS = {"camera": completion.cameras, "layout": completion.layouts, "projection": completion.projections}
VIEW_OPTIONS: dict[str, tuple[Any, str]] = {
    "camera": (str, "equirect (the default), fisheye:190, dual-fisheye:195, a calibration or rig file, or raw."),
    "pitch": (float, "Degrees by which the camera is tilted up; negative is down."),
    "roll": (float, "Degrees by which the camera is rolled clockwise, seen from behind."),
    "yaw": (float, "Degrees by which the camera is turned right."),
    "band": (str, "The latitudes to segment, as in --band=-34,57. The default is all that the camera sees."),
    "pixels_per_degree": (float, "The scale at which the network sees the scene. The default is 5.7."),
    "projection": (str, "The network's views: equirect (default), horizon, cylinder, frame, slices, tangent or cube."),
    "layout": (str, "Labels in the frame's pixels (camera, the default), as a panorama, or on the ground."),
    "ground_range_m": (float, "For --layout ground: metres from the vehicle to each edge. The default is 12."),
    "ground_cell_m": (float, "For --layout ground: metres for each pixel. The default is 0.04."),
    "mask": (Path, "An image that is white where frames show no scene, such as the vehicle's body; or 'none'."),
}


def with_view_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the VIEW options. Those that the user typed arrive in its `**view`."""

    @functools.wraps(command)
    def call(**options: Any) -> None:
        command(**{name: value for name, value in options.items() if value is not None or name not in VIEW_OPTIONS})

    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    shared = [_parameter(name, kind, text) for name, (kind, text) in VIEW_OPTIONS.items()]
    call.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in own + shared}
    return call


def _parameter(name: str, kind: Any, text: str) -> inspect.Parameter:
    option = Option(help=text, show_default=False, autocompletion=COMPLETIONS.get(name))
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
