"""Devernay and Faugeras's field-of-view model: "fov" in Kalibr and Basalt."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from edge_pano.geometry.lenses.radial import Radial

LEAST_W = 1e-3  # at which it is a pinhole


class FieldOfView(Radial):
    model: Literal["fov"] = "fov"
    w: float = Field(ge=LEAST_W, le=3)  # radians

    def radius(self, angle: np.ndarray) -> np.ndarray:
        return np.arctan2(2 * math.tan(self.w / 2) * np.sin(angle), np.cos(angle)) / self.w

    def angle(self, radius: np.ndarray) -> np.ndarray:
        return np.arctan2(np.sin(radius * self.w), 2 * math.tan(self.w / 2) * np.cos(radius * self.w))
