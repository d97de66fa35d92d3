"""How much a lens sees, and whether any real lens could."""

import math
from functools import lru_cache

import numpy as np

from edge_pano.common.errors import InputError
from edge_pano.geometry.camera import Camera, pair
from edge_pano.geometry.lenses.distorted import Distorted
from edge_pano.geometry.lenses.equirect import Graticule
from edge_pano.geometry.lenses.focal import Focal
from edge_pano.geometry.lenses.polynomial import KannalaBrandt
from edge_pano.geometry.lenses.radial import Radial

STEP_DEG = 0.05
WOODSCAPE_K1 = 50  # its k1 is a focal length in pixels; other models' is near 0


def field_of_view_deg(lens: Camera) -> tuple[float, float]:
    """What it sees from left to right, and from top to bottom, through its axis."""
    if isinstance(lens, Graticule):
        return lens.width_deg, lens.top_deg - lens.bottom_deg
    angles = np.radians(np.arange(-180 + STEP_DEG / 2, 180, STEP_DEG))
    across = np.stack([np.sin(angles), 0 * angles, np.cos(angles)], -1)
    wide, tall = (float(lens.project(rays)[1].sum() * STEP_DEG) for rays in (across, across[:, [1, 0, 2]]))
    return wide, tall


@lru_cache(maxsize=128)
def require_plausible(lens: Camera, name: str) -> None:
    """Refuses numbers that describe no real lens."""
    if not isinstance(lens, Focal) or not (fault := _fault(lens)):
        return
    wide, tall = field_of_view_deg(lens)
    advice = "check the model, the order and units of its numbers, and the image size"
    if isinstance(lens, KannalaBrandt | Distorted) and lens.k and lens.k[0] > WOODSCAPE_K1:
        advice = (
            f"k1 = {lens.k[0]:g} looks like WoodScape's polynomial (radial_poly), which gives pixels; "
            "use WoodScape's own JSON file, or the lens model angle-polynomial"
        )
    raise InputError(f"{name}'s field of view of {wide:.0f}°×{tall:.0f}° is implausible, as {fault}; {advice}")


def turning_point_deg(lens: Camera) -> float | None:
    """The angle off the axis at which the lens's curve turns back, if that is inside the frame."""
    if not isinstance(lens, Radial) or lens.unproject(_probes(lens))[1].all():
        return None
    return math.degrees(lens.curve_end) if lens.max_angle == lens.curve_end < math.radians(179) else None


def _probes(lens: Camera) -> np.ndarray:
    """Pixels from one edge of the frame to the other."""
    across, down = (np.linspace(-0.5, side - 0.5, 33) for side in lens.size)
    return pair(across, down[:, None])


def _fault(lens: Focal) -> str | None:
    (width, height), (fx, fy) = lens.size, (lens.fx, lens.fy)
    if min(fx, fy) < min(width, height) / 25 or max(fx, fy) > 100 * max(width, height) or not 1 / 4 < fx / fy < 4:
        return f"a focal length of {fx:g}×{fy:g} pixels does not suit {width}×{height} frames"
    if max(abs(lens.cx / width), abs(lens.cy / height)) > 20:
        return f"its principal point ({lens.cx:g}, {lens.cy:g}) is far outside the frame"
    rays, seen = lens.unproject(pixels := _probes(lens))
    if seen.mean() < 0.1:
        return f"it covers only {seen.mean():.0%} of the frame"
    (u, v), (x, y, z) = pixels[seen].T, rays[seen].T
    if (np.hypot((u - lens.cx) / fx, (v - lens.cy) / fy) * z > 2 * np.hypot(x, y) + 0.01).any():
        return "it stretches the frame's edge over twice as much as a pinhole does"
    return None
