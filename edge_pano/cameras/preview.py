"""A picture of what the network will see, with the horizon and the seams drawn on it."""

import cv2
import numpy as np

from edge_pano.common.values import IGNORE
from edge_pano.geometry.camera import pixel_grid
from edge_pano.geometry.lenses.equirect import Raw
from edge_pano.geometry.plan import Plan
from edge_pano.geometry.tables import build_lookup

HORIZON_BGR, SEAM_BGR = (0, 255, 0), (255, 0, 255)


def draw_preview(plan: Plan, canvas: np.ndarray) -> np.ndarray:
    """The network's views, one below the other; or, in another layout than the camera's, the stitched picture."""
    if plan.picture is None:
        picture, shown, owners = plan.inward.apply(canvas), plan.views, _labelled_here(plan)
        picture[~plan.scene] //= 4
    else:
        numbers = np.zeros(canvas.shape[:2], np.uint8)
        for number, camera in enumerate(plan.rig.cameras):
            numbers[camera.area] = number
        picture, shown, owners = plan.picture.apply(canvas), plan.output, plan.picture.nearest().apply(numbers)
    for view in shown.cameras:
        picture[view.area][_borders(owners[view.area])] = SEAM_BGR
        if not isinstance(view.lens, Raw):
            rays, _ = view.lens.unproject(pixel_grid(view.lens.size))
            below = np.where(owners[view.area] != IGNORE, view.to_level(rays)[..., 1] > 0, IGNORE).astype(np.uint8)
            picture[view.area][_borders(below)] = HORIZON_BGR
    return picture


def _labelled_here(plan: Plan) -> np.ndarray:
    """uint8, the views' canvas: 1 where no other view, and no other end of this one, sees the scene better."""
    views = plan.views
    best = build_lookup(views, views, usable=plan.scene).pixels
    rows, columns = (np.arange(side, dtype=np.int16) for side in plan.scene.shape)
    here = (np.abs(best[..., 0] - columns) < 2) & (np.abs(best[..., 1] - rows[:, None]) < 2)
    return np.where(plan.scene, here, np.uint8(IGNORE))


def _borders(regions: np.ndarray) -> np.ndarray:
    """Bool: where two regions touch, neither of them IGNORE."""
    highest, lowest = cv2.dilate(regions, None), cv2.erode(regions, None)
    return (highest != lowest) & (highest != IGNORE)
