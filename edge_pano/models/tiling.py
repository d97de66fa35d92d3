"""A network that takes pictures of one size, over a picture of any."""

import math
from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_pano.common.errors import InputError

MIN_TILE_SIDE, MAX_TILE_SIDE = 32, 4096
OVERLAP = 0.25  # of a tile, at least
CELL = 4  # tiles start on multiples of this, and no result is coarser


def require_usable(tile: tuple[int, int]) -> tuple[int, int]:
    if not MIN_TILE_SIDE <= min(tile) <= max(tile) <= MAX_TILE_SIDE:
        raise InputError(
            f"the model is made for {tile[1]}×{tile[0]} pixels; expected sides of {MIN_TILE_SIDE} to {MAX_TILE_SIDE}"
        )
    return tile


def tiled(logits_of: Callable[[Tensor], Tensor], pictures: Tensor, tile: tuple[int, int]) -> Tensor:
    """Overlapping tiles of (height, width), whose logits fade into one another. Zeros fill what a picture does not."""
    height, width = pictures.shape[2:]
    tops, lefts = _starts(height, tile[0]), _starts(width, tile[1])
    padded = F.pad(pictures, (0, lefts[-1] + tile[1] - width, 0, tops[-1] + tile[0] - height))
    total = weights = torch.empty(0)
    for top, left in product(tops, lefts):
        logits = logits_of(padded[..., top : top + tile[0], left : left + tile[1]]).float()
        stride = min(CELL, 2 ** max(0, round(math.log2(tile[0] / logits.shape[2]))))
        rows, columns = (_cell_centres(side, stride).to(logits.device) for side in tile)
        if not len(total):
            weights = logits.new_zeros(padded.shape[2] // stride, padded.shape[3] // stride)
            total = logits.new_zeros(*logits.shape[:2], *weights.shape)
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).expand(len(logits), -1, -1, -1)
        fade = (1 - grid[0].abs()).prod(-1)
        area = (
            ...,
            slice(top // stride, top // stride + len(rows)),
            slice(left // stride, left // stride + len(columns)),
        )
        total[area] += fade * F.grid_sample(logits, grid, padding_mode="border", align_corners=False)
        weights[area] += fade
    return (total / weights)[..., : height // stride, : width // stride]


def _starts(side: int, tile: int) -> list[int]:
    last = max(0, side // CELL - tile // CELL)
    gaps = math.ceil(last * CELL / (tile * (1 - OVERLAP)))
    return [CELL * (index * last // max(gaps, 1)) for index in range(gaps + 1)]


def _cell_centres(side: int, stride: int) -> Tensor:
    """From -1 to 1 across a tile."""
    return (torch.arange(side // stride) + 0.5) * (2 * stride / side) - 1
