"""The source model's opinion, averaged over projections, scales and flips on the sphere."""

import math
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from edge_pano.adaptation.losses.labels import resized
from edge_pano.adaptation.sampling.footage import ZOOM, Footage
from edge_pano.adaptation.training.hardware import Hardware
from edge_pano.common.values import Value
from edge_pano.geometry import views
from edge_pano.geometry.lenses.equirect import Raw
from edge_pano.geometry.rig import Mounted, Rig
from edge_pano.geometry.tables import Table, build_table
from edge_pano.models.segmenter import Segmenter

LABEL_STRIDE = 4  # labels are kept at this fraction of a picture's size
MOST_PIXELS = 1_300_000  # in one call of the network, which bounds the teacher's memory
PINHOLE_FOV_DEG = 96


class Look(Value):
    """One way in which the teacher looks at a frame."""

    projection: Literal["equirect", "pinhole"] = "equirect"
    scale: float = Field(1, ge=0.25, le=4)
    flip: bool = False


def label_rig(pictures: Rig) -> Rig:
    return pictures.resized((pictures.size[0] // LABEL_STRIDE, pictures.size[1] // LABEL_STRIDE))


def at_label_cells(maps: np.ndarray) -> np.ndarray:
    """(..., H, W) at the middle of each label's cell."""
    return maps[..., LABEL_STRIDE // 2 :: LABEL_STRIDE, LABEL_STRIDE // 2 :: LABEL_STRIDE]


class Viewpoint:
    """A look at the sheets of this footage: its views, and the tables there and back."""

    def __init__(self, look: Look, footage: Footage) -> None:
        self.look, self.footage = look, footage
        pinhole = look.projection == "pinhole" and not isinstance(footage.lens, Raw)
        self.views = (self._pinholes() if pinhole else []) or self._tiles()
        self.pixels = sum(math.prod(view.lens.size) for view in self.views)

    def _tiles(self) -> list[Mounted]:
        whole = self.footage.at_scale(self.look.scale)
        count = math.ceil(math.prod(whole[0].lens.size) / MOST_PIXELS)
        fov_deg = self.footage.lens.width_deg / count
        return whole if count == 1 else [tile for view in whole for tile in views.slices(view, fov_deg, views.SEAM_PAD)]

    def _pinholes(self) -> list[Mounted]:
        """Level pinhole views round the horizon: what the source model was trained on."""
        lens, sheets = self.footage.lens, self.footage.sheets
        count = max(1, round(lens.width_deg / 90))
        centres = [(90 * (index - (count - 1) / 2), 0.0) for index in range(count)]
        side = views.pinhole_side(PINHOLE_FOV_DEG, self.look.scale * lens.pixels_per_degree / ZOOM)
        squares = [
            each for sheet in sheets.cameras for each in views.pinhole_views(sheet, centres, PINHOLE_FOV_DEG, side)
        ]
        return views.occupied(squares, sheets, None, self.footage.scene)

    @cached_property
    def inward(self) -> Table:
        return self.footage.table_to(self.views)

    @cached_property
    def outward(self) -> Table:
        """Neighbouring lenses are blended, and so are the two ends of a panorama."""
        coarse = label_rig(Rig.stacked(self.views))
        shown = at_label_cells(self.inward.apply(self.footage.scene.view(np.uint8))) > 0
        return build_table(coarse, label_rig(self.footage.sheets), pairing=Mounted.near, usable=shown, antialias=False)

    @torch.no_grad()
    def probabilities(self, model: Segmenter, hardware: Hardware, index: int) -> np.ndarray:
        """(h, w, classes) on the label canvas; 0 where this look does not reach."""
        maps = []
        for image in self.footage.draw(index, self.views, self.inward)[0]:
            logits = hardware.predict(model, (image[:, ::-1] if self.look.flip else image)[None]).logits
            coarse = torch.empty(image.shape[0] // LABEL_STRIDE, image.shape[1] // LABEL_STRIDE)
            probabilities = resized(logits.flip(3) if self.look.flip else logits, coarse).softmax(1)
            maps.append(probabilities[0].permute(1, 2, 0).cpu().numpy())
        return self.outward.apply(np.concatenate(maps))


def as_bytes(probabilities: np.ndarray) -> np.ndarray:
    """Weights (..., classes) normalised to sum to 255, or to 0."""
    total = probabilities.sum(-1, keepdims=True).clip(1e-6)
    return np.rint(np.nan_to_num(probabilities * (255 / total))).astype(np.uint8)
