"""HDR video as the ordinary pictures that networks learn from. The curves are those of ITU-R BT.2100."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

WHITE_NITS = 203  # BT.2408's reference white
KNEE = 0.6  # of white; brighter light is compressed
_GAMMA, _LEVELS = 2.2, 65535
_STRIP_ROWS = 8  # these stay in the cache, which more than halves the time
_TO_BT709 = np.array([[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]])  # in BGR


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene**1.2


TRANSFERS: dict[int, Callable[[np.ndarray], np.ndarray]] = {16: _pq_nits, 18: _hlg_nits}  # by their H.273 numbers


@cache
def _tables(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """From the signal to compressed light in 16 bits, and from that to an ordinary signal."""
    light = TRANSFERS[transfer](np.arange(256) / 255) / WHITE_NITS
    light = np.minimum(light, KNEE) + (1 - KNEE) * np.tanh((light - KNEE).clip(0) / (1 - KNEE))
    signal = 255 * (np.arange(_LEVELS + 1) / _LEVELS) ** (1 / _GAMMA)
    return np.rint(_LEVELS * light).astype(np.uint16), np.rint(signal).astype(np.uint8)


def tone_mapped(bgr: np.ndarray, transfer: int) -> np.ndarray:
    """(H, W, 3) uint8, in BT.2020's primaries and one of the `TRANSFERS`."""
    to_light, to_signal = _tables(transfer)
    ordinary = np.empty(bgr.shape, np.uint8)
    for top in range(0, len(bgr), _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        to_signal.take(cv2.transform(cv2.LUT(bgr[rows], to_light), _TO_BT709), out=ordinary[rows], mode="wrap")
    return ordinary
