"""What every camera is: a map from rays to pixels and back. Axes and pixel centres are in docs/conventions.md."""

from abc import abstractmethod
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field

from edge_pano.common.errors import InputError
from edge_pano.common.values import Value

C = TypeVar("C", bound="Camera")
MAX_SIDE = 32_000  # OpenCV's remap indexes with 16 bits
MODELS: dict[str, type["Camera"]] = {}  # every subclass, by the name that files and bundles know it by
Mapped = tuple[np.ndarray, np.ndarray]  # pixels or rays, and which of them are valid


def _sides(size: object) -> object:
    if not isinstance(size, str):
        return size
    sides = size.lower().replace("×", "x").split("x")
    if len(sides) != 2:
        raise ValueError("expected WIDTHxHEIGHT, as in 3840x1920")
    return sides


Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_sides)]  # width, height; or the text WxH


class Camera(Value):
    """Subclasses give `model` a literal name and write `_project`, `_unproject` and `resized`."""

    model: str
    size: Size

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if isinstance(name := cls.model_fields["model"].default, str):
            MODELS.setdefault(name, cls)

    def project(self, rays: ArrayLike) -> Mapped:
        """Rays (..., 3) of any length -> pixels (..., 2), and whether the camera sees each inside its frame."""
        with np.errstate(all="ignore"):
            pixels, valid = self._project(as_points(rays, 3))
        return pixels, valid & self.contains(pixels)

    def unproject(self, pixels: ArrayLike) -> Mapped:
        """Pixels (..., 2) -> unit rays (..., 3), and whether each is a pixel of the frame that sees something."""
        pixels = as_points(pixels, 2)
        with np.errstate(all="ignore"):
            rays, valid = self._unproject(pixels)
        return rays, valid & self.contains(pixels)

    @abstractmethod
    def _project(self, rays: np.ndarray) -> Mapped: ...

    @abstractmethod
    def _unproject(self, pixels: np.ndarray) -> Mapped: ...

    @abstractmethod
    def resized(self: C, size: tuple[int, int]) -> C:
        """The same camera for frames that were resized to `size`."""

    def sightings(self, rays: np.ndarray) -> list[Mapped]:
        """Every place where the rays appear; only a band that overlaps itself has more than one."""
        return [self.project(rays)]

    def centrality(self, pixels: np.ndarray) -> np.ndarray:
        """The blend weight of pixels (..., 2): 1 in the middle, falling to 0 where the picture ends."""
        across, down = (1 - np.abs((2 * pixels[..., axis] + 1) / self.size[axis] - 1) for axis in (0, 1))
        return across * down

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        u, v, edge = pixels[..., 0], pixels[..., 1], 0.501  # the frame's edge, and room for rounding
        return (u >= -edge) & (u <= self.size[0] - 1 + edge) & (v >= -edge) & (v <= self.size[1] - 1 + edge)

    @property
    def wraps(self) -> bool:
        """Whether the first column continues the last."""
        return False


def as_points(values: ArrayLike, length: int) -> np.ndarray:
    """(..., length). float32 stays, since tables are built in it; anything else becomes float64."""
    array = np.asarray(values)
    if array.shape[-1:] != (length,) or array.dtype.kind not in "iuf":
        raise InputError(f"got {array.dtype} values of the shape {array.shape}; expected numbers of (N, {length})")
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)


def pixel_grid(size: tuple[int, int], rows: range | None = None) -> np.ndarray:
    """(H, W, 2) pixel centres as u, v."""
    v = np.array(range(size[1]) if rows is None else rows, np.float32)
    return pair(np.arange(size[0], dtype=np.float32), v[:, None])


def pair(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(u, v), -1)
