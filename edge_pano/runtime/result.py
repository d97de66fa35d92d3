"""What an engine gives for one frame."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from edge_pano.common.values import IGNORE
from edge_pano.geometry.camera import Mapped
from edge_pano.geometry.plan import Plan
from edge_pano.media.frame import Frame
from edge_pano.media.overlay import OPACITY, draw_overlay, in_grid
from edge_pano.runtime import bearings
from edge_pano.storage.classes import Classes


@dataclass(frozen=True, eq=False)
class Result:
    labels: np.ndarray  # (H, W) uint8 class ids, 255 where there is none; a rig's cameras lie on one canvas
    frame: Frame
    plan: Plan = field(repr=False)
    classes: Classes = field(repr=False)
    confidence: np.ndarray | None = None  # if asked for: (H, W) uint8, 255 × the label's probability; 0 where none

    @classmethod
    def of(
        cls, maps: np.ndarray, frame: Frame, plan: Plan, classes: Classes, void: np.ndarray | None = None
    ) -> "Result":
        """From what a back end gives. Nothing is labelled where `void` (bool) is true."""
        labels, confidence = maps if maps.ndim == 3 else (maps, None)
        if void is not None:
            labels = np.where(void, np.uint8(IGNORE), labels)
            confidence = None if confidence is None else confidence * ~void
        return cls(labels, frame, plan, classes, confidence)

    @property
    def name(self) -> str:
        return self.frame.name

    @property
    def stamp_ns(self) -> int | None:
        return self.frame.stamp_ns

    @property
    def by_camera(self) -> dict[str, np.ndarray] | None:
        """Each camera's own labels, where frames come by camera name and the layout is "camera"."""
        if not self.plan.rig.separate or self.plan.view.layout != "camera":
            return None
        return {camera.name: self.labels[camera.area] for camera in self.plan.rig.cameras}

    def bearings_of(self, pixels: ArrayLike, camera: str | None = None) -> Mapped:
        """Pixels (..., 2) of the labels -> longitude and latitude in degrees, and which are valid."""
        return bearings.bearings_of(self.plan, pixels, camera)

    def pixels_at(self, bearings_deg: ArrayLike, camera: str | None = None) -> Mapped:
        """The other way round."""
        return bearings.pixels_at(self.plan, bearings_deg, camera)

    def picture(self) -> np.ndarray:
        """The frame in the labels' layout, BGR."""
        canvas = self.plan.rig.pack(self.frame.image)
        return canvas if self.plan.picture is None else self.plan.picture.apply(canvas)

    def for_viewing(self) -> tuple[np.ndarray, np.ndarray]:
        """`picture()` and `labels`, but a rig's cameras lie in a grid, which fits a screen."""
        if (by_camera := self.by_camera) is None:
            return self.picture(), self.labels
        canvas = self.picture()
        return in_grid([canvas[each.area] for each in self.plan.rig.cameras], 0), in_grid([*by_camera.values()], IGNORE)

    def overlay(self, opacity: float = OPACITY) -> np.ndarray:
        return draw_overlay(self.picture(), self.labels, self.classes.colours, opacity)
