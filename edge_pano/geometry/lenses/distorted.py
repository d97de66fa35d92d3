"""Lenses with Brown's radial and tangential distortion."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from edge_pano.geometry.camera import Mapped
from edge_pano.geometry.lenses.curve import curve_of, series
from edge_pano.geometry.lenses.focal import Coefficient
from edge_pano.geometry.lenses.radial import Radial

NEWTON_STEPS = 8  # one or two do, but for pixels near a fold
SOLVED_PIXELS = 0.02  # a pixel whose ray comes back further away than this has none


class Distorted(Radial):
    """A ray meets the unit sphere, is seen from `_xi` behind the sphere's centre, and is then distorted."""

    k: tuple[Coefficient, ...] = Field((), max_length=6)  # as in OpenCV: k1 to k3 multiply, and k4 to k6 divide
    p: tuple[Coefficient, Coefficient] = (0, 0)

    @property
    def _xi(self) -> float:
        return 0

    def _undistorted(self, angle: np.ndarray) -> np.ndarray:
        return np.sin(angle) / (np.cos(angle) + self._xi)

    def _gain(self, squared: np.ndarray) -> np.ndarray:
        gain = series(squared, self.k[:3])
        return gain / series(squared, self.k[3:]) if any(self.k[3:]) else gain

    def radius(self, angle: np.ndarray) -> np.ndarray:
        radius = self._undistorted(angle)
        return radius * self._gain(radius * radius)

    def _least_radius(self, angle: np.ndarray) -> np.ndarray:
        """On the side where the tangential terms pull inward, which turns back first."""
        radius = self._undistorted(angle)
        rising = (radius >= 0) & (self._xi * np.cos(angle) > -1)
        return np.where(rising, self.radius(angle) - 3 * math.hypot(*self.p) * radius * radius, np.nan)

    @property
    def curve_end(self) -> float:
        return curve_of(self._least_radius, math.pi).end

    def _distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squared, (p1, p2) = x * x + y * y, self.p
        gain = self._gain(squared) + 2 * (p1 * y + p2 * x)
        return x * gain + p2 * squared, y * gain + p1 * squared

    def _to_plane(self, angle: np.ndarray, right: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = self._undistorted(angle)
        return self._distort(radius * right, radius * down)

    def _unproject(self, pixels: np.ndarray) -> Mapped:
        return self._solve(pixels) if any(self.p) else super()._unproject(pixels)

    def _solve(self, pixels: np.ndarray) -> Mapped:
        x, y, solved = self._undistort(*self.plane_at(pixels))
        squared, xi = x * x + y * y, self._xi
        depth = (xi + np.sqrt(1 + (1 - xi * xi) * squared)) / (1 + squared)
        valid = solved & (squared <= float(self._undistorted(np.array(self.max_angle))) ** 2)
        return np.stack([x * depth, y * depth, depth - xi], -1), valid

    def _undistort(self, goal_x: np.ndarray, goal_y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Newton's method, from the answer without the tangential terms."""
        radius, (p1, p2) = np.sqrt(goal_x * goal_x + goal_y * goal_y).clip(1e-20), self.p
        start = self._undistorted(self.angle(radius).clip(0, 0.99 * self.max_angle)) / radius
        x, y = goal_x * start, goal_y * start
        for steps_left in range(NEWTON_STEPS, -1, -1):
            at_x, at_y = self._distort(x, y)
            miss_x, miss_y = at_x - goal_x, at_y - goal_y
            miss = np.abs(miss_x) + np.abs(miss_y)
            if not steps_left or not (miss > 30 * np.finfo(x.dtype).eps).any():
                break
            squared = x * x + y * y
            gain, nudge = self._gain(squared), 1e-3 * (squared + 0.1)
            slope = 2 * (self._gain(squared + nudge) - gain) / nudge
            xx = gain + slope * x * x + 2 * p1 * y + 6 * p2 * x
            yy = gain + slope * y * y + 6 * p1 * y + 2 * p2 * x
            xy = slope * x * y + 2 * (p1 * x + p2 * y)
            determinant = xx * yy - xy * xy
            x, y = x - (yy * miss_x - xy * miss_y) / determinant, y - (xx * miss_y - xy * miss_x) / determinant
        return x, y, miss * self.fx < SOLVED_PIXELS


class RadialTangential(Distorted):
    """OpenCV's pinhole: "plumb_bob" and "rational_polynomial" in ROS, "radtan" in Kalibr."""

    model: Literal["radial-tangential"] = "radial-tangential"


class Unified(Distorted):
    """Mei's model: "omni" in Kalibr, MEI in CamOdoCal and KITTI-360, and OpenCV's omnidir."""

    model: Literal["unified"] = "unified"
    xi: float = Field(ge=0, le=100)

    @property
    def _xi(self) -> float:
        return self.xi
