"""OpenCV's pinhole with 12 or 14 coefficients, which add a thin prism and a tilted sensor."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from edge_pano.geometry.camera import Mapped
from edge_pano.geometry.lenses.distorted import Distorted
from edge_pano.geometry.lenses.focal import Coefficient

Tilt = Annotated[float, Field(gt=-0.5, lt=0.5)]


class ThinPrism(Distorted):
    model: Literal["thin-prism"] = "thin-prism"
    s: tuple[Coefficient, Coefficient, Coefficient, Coefficient] = (0, 0, 0, 0)
    tau: tuple[Tilt, Tilt] = (0, 0)  # radians about x, and about y

    def _prism(self, squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s1, s2, s3, s4 = self.s
        return (s1 + s2 * squared) * squared, (s3 + s4 * squared) * squared

    def _least_radius(self, angle: np.ndarray) -> np.ndarray:
        return super()._least_radius(angle) - np.hypot(*self._prism(self._undistorted(angle) ** 2))

    def _distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (at_x, at_y), (shift_x, shift_y) = super()._distort(x, y), self._prism(x * x + y * y)
        return at_x + shift_x, at_y + shift_y

    @property
    def _sensor_from_plane(self) -> np.ndarray:
        (cos_x, cos_y), (sin_x, sin_y) = map(math.cos, self.tau), map(math.sin, self.tau)
        return np.array([[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]])

    def _to_plane(self, angle: np.ndarray, right: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _warped(self._sensor_from_plane, *super()._to_plane(angle, right, down))

    def plane_at(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _warped(np.linalg.inv(self._sensor_from_plane), *super().plane_at(pixels))

    def _unproject(self, pixels: np.ndarray) -> Mapped:
        return self._solve(pixels)


def _warped(homography: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NaN for what falls behind the other plane."""
    u, v, depth = (a * x + b * y + c for a, b, c in homography.tolist())
    depth = np.where(depth > 0, depth, np.nan).astype(x.dtype)
    return u / depth, v / depth
