"""Finding the image circles of fisheyes in their frames."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from edge_pano.cameras.names import halves
from edge_pano.common.errors import InputError

SPOKES = 180
DIRECTIONS = np.exp(2j * np.pi * np.arange(SPOKES) / SPOKES).view(float).reshape(-1, 2)
LEVELS = 8, 16, 32, 56  # grey levels above black that may be the scene's edge; flare lifts the black near the rim
BLACK_AT_MOST = 64
RIM_WIDTH = 0.04  # of the radius: a real lens fades out
RIM_FALL = 6  # times, at the least; shading gives under 3
TOLERANCE = 0.015  # of the radius: how far from the circle an edge may lie
LEAST_SUPPORT = 0.3  # of the rim that is in the frame; dark trees or a night sky hide the rest
MOST_OUTSIDE = 0.12  # of the spokes may be lit beyond the rim, by flare or a time stamp


class Circle(NamedTuple):
    """In the pixels of its own part of the frame."""

    cx: float
    cy: float
    radius: float


def find_circles(images: Sequence[np.ndarray], side: int = 200) -> list[Circle]:
    """The two image circles of these frames, or their one, or none. The shorter side is shrunk to about `side`."""
    height, width = images[0].shape[:2]
    with suppress(InputError):
        (across, down), (left, top) = halves((width, height))
        first = _find([image[:down, :across] for image in images], side)
        second = first and _find([image[top:, left:] for image in images], side)
        if first and second:
            return [first, second]
    return [circle] if (circle := _find(images, side)) else []


def is_lit_outside(image: np.ndarray, circle: Circle) -> bool:
    """Whether the frame shows a scene just beyond this circle."""
    outside = _ring(image, circle, 1.12)
    return bool(outside.size and (outside > LEVELS[-1]).mean() > 1 / 3)


def has_sharp_rim(image: np.ndarray, circle: Circle) -> bool:
    """Whether the light ends at this circle. In a dim frame, a lens's mere shading draws one too."""
    inside, outside = (_ring(image, circle, scale) for scale in (0.91, 1.09))
    return bool(inside.size and outside.size and np.median(inside) > RIM_FALL * (np.median(outside) + 1))


def _ring(image: np.ndarray, circle: Circle, scale: float) -> np.ndarray:
    """The brightness at this multiple of the radius, where that is in the frame."""
    u, v = np.rint(np.add(circle[:2], scale * circle.radius * DIRECTIONS)).astype(int).T
    within = (u >= 0) & (u < image.shape[1]) & (v >= 0) & (v < image.shape[0])
    return image[v[within], u[within]].max(-1)


def _find(images: Sequence[np.ndarray], side: int) -> Circle | None:
    if min(images[0].shape[:2]) < 32:
        return None
    step = max(1, min(images[0].shape[:2]) // side)
    total = sum(image[step // 2 :: step, step // 2 :: step].astype(np.uint16) for image in images)
    small = np.asarray(total // len(images), np.uint8)
    brightest = cv2.medianBlur(np.maximum.reduce(cv2.split(small)), 3)
    (height, width), patch = brightest.shape, max(2, min(brightest.shape) // 50)
    corners = [np.median(brightest[::down, ::across][:patch, :patch]) for down in (1, -1) for across in (1, -1)]
    if sorted(corners)[2] > BLACK_AT_MOST:
        return None
    middle = np.array([width - 1, height - 1]) / 2
    places = (middle + DIRECTIONS[:, None] * np.arange(np.hypot(*middle))[:, None]).astype(np.float32)
    within = (np.abs(places - middle) <= 0.99 * middle).all(-1)  # some sensors keep data in their outermost rows
    spokes, reach = cv2.remap(brightest, places, None, cv2.INTER_LINEAR) * within, within.sum(1)
    fits = []
    for level in LEVELS:
        lit = spokes > sorted(corners)[1] + level
        last = np.where(lit.any(1), lit.shape[1] - 1 - lit[:, ::-1].argmax(1), 0)
        inside = last < reach - 2
        ends = np.where(inside, _steepest_fall(spokes, last, round(RIM_WIDTH * middle.min()) + 1), last)
        fits.append(_fit(DIRECTIONS * ends[:, None], inside, middle))
    support, (cx, cy, radius) = max(fits, key=lambda fit: fit[0])
    if support < LEAST_SUPPORT:
        return None
    cx, cy = ((middle + np.array([cx, cy])) * step + step // 2).tolist()
    return Circle(cx, cy, radius * step)


def _steepest_fall(spokes: np.ndarray, last: np.ndarray, width: int) -> np.ndarray:
    """Where each spoke darkens fastest, up to `width` before `last`. Brightness does not move that place."""
    places = (last[:, None] + np.arange(-width, 3)).clip(0, spokes.shape[1] - 1)
    falls = -np.diff(np.take_along_axis(spokes, places, 1).astype(float))
    steep = (falls - falls.max(1, keepdims=True) / 2).clip(1e-9)
    return (steep * (places[:, 1:] - 0.5)).sum(1) / steep.sum(1)


def _through(points: np.ndarray) -> np.ndarray:
    """(..., N, 2) -> (..., 3): the centre and radius of the nearest circle."""
    terms = np.concatenate([2 * points, np.ones_like(points[..., :1])], -1)
    x, y, rest = np.moveaxis((np.linalg.pinv(terms) @ (points**2).sum(-1, keepdims=True))[..., 0], -1, 0)
    return np.stack([x, y, np.sqrt(np.abs(rest + x * x + y * y))], -1)


def _fit(ends: np.ndarray, inside: np.ndarray, half: np.ndarray) -> tuple[float, list[float]]:
    """The share of its rim that supports the best circle, and that circle, both about the frame's middle.

    `ends` are the last lit points of the spokes, and `inside` says which come before the frame's edge.
    """
    edges = ends[inside]
    if len(edges) < SPOKES / 8:
        return 0, [0, 0, 0]
    circles = _through(edges[np.random.default_rng(0).integers(len(edges), size=(300, 3))])
    circles = circles[(circles[:, 2] > 0.55 * half.min()) & (circles[:, 2] < 0.95 * np.hypot(*half))]
    circles = circles[np.hypot(circles[:, 0], circles[:, 1]) < 0.1 * circles[:, 2]]
    beyond = np.linalg.norm(ends - circles[:, None, :2], axis=-1) / circles[:, 2:] - 1
    on_rim = (np.abs(beyond) < np.maximum(TOLERANCE, 0.8 / circles[:, 2:])) & inside
    # Of near-equal circles, the tightest fit wins.
    scores = (on_rim * (1 - 0.3 * np.minimum(np.abs(beyond) / TOLERANCE, 1))).sum(1)
    scores *= (beyond > 4 * TOLERANCE).mean(1) <= MOST_OUTSIDE
    if not scores.any() or on_rim[scores.argmax()].sum() < SPOKES / 8:
        return 0, [0, 0, 0]
    supporters = ends[on_rim[scores.argmax()]]
    circle = _through(supporters)
    for _ in range(3):
        off = np.abs(np.linalg.norm(supporters - circle[:2], axis=1) - circle[2])
        circle = _through(supporters[off <= 2 * np.median(off)])
    rim = circle[:2] + circle[2] * DIRECTIONS
    return len(supporters) / max((np.abs(rim) <= 0.99 * half - 2).all(-1).sum(), SPOKES / 2), circle.tolist()
