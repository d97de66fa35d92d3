"""From a pixel of the labels to its bearing, and back.

A bearing is (longitude, latitude) in degrees, in the level frame: (0, 0) is straight ahead, and (90, 10) is to the
right and a little up. In the ground layout it is taken from 1 m above the vehicle's origin.
"""

import numpy as np
from numpy.typing import ArrayLike

from edge_pano.common.errors import InputError
from edge_pano.common.values import unknown
from edge_pano.geometry.angles import angles_from_rays, rays_from_angles
from edge_pano.geometry.camera import Mapped, pair
from edge_pano.geometry.lenses.equirect import Raw
from edge_pano.geometry.plan import Plan
from edge_pano.geometry.rig import Rig


def bearings_of(plan: Plan, pixels: ArrayLike, camera: str | None = None) -> Mapped:
    """Pixels (..., 2) as u, v -> bearings (..., 2), and which are valid; the others are NaN.

    The pixels are those of the labels or, with `camera`, of that camera's own frame.
    """
    rays, valid = _seen_by(plan, camera).unproject(_pairs(pixels, "pixels", "u, v"))
    return np.where(valid[..., None], pair(*angles_from_rays(rays)), np.nan), valid


def pixels_at(plan: Plan, bearings_deg: ArrayLike, camera: str | None = None) -> Mapped:
    """The opposite. Where lenses overlap, the pixel is in the one that sees the bearing most centrally."""
    angles = _pairs(bearings_deg, "bearings", "longitude, latitude")
    pixels, valid = _seen_by(plan, camera).project(rays_from_angles(angles[..., 0], angles[..., 1]))
    return np.where(valid[..., None], pixels, np.nan), valid


def has_bearings(plan: Plan) -> bool:
    return not isinstance(plan.rig.cameras[0].lens, Raw)


def require_bearings(plan: Plan) -> None:
    if not has_bearings(plan):
        raise InputError("a raw camera has no known angles, so no bearings or sectors; give its --camera")


def _seen_by(plan: Plan, name: str | None) -> Rig:
    require_bearings(plan)
    if name is None:
        return plan.output
    cameras = {camera.name: camera for camera in plan.rig.cameras}
    if name not in cameras:
        raise InputError(unknown("camera", name, cameras))
    return Rig.stacked([cameras[name]]) if plan.rig.separate else Rig(cameras=(cameras[name],))


def _pairs(values: ArrayLike, what: str, parts: str) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"the {what} are no array of numbers; expected (..., 2) as {parts}") from None
    if array.shape[-1:] != (2,):
        raise InputError(f"the {what} have the shape {array.shape}; expected (..., 2) as {parts}")
    return array
