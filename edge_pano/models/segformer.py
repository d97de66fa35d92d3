"""SegFormer (Xie et al., 2021) as mmsegmentation computes it, in the shape of whatever weights it is given.

transformers' own cannot stand in: open-mmlab's head has other layers, and both codes' norms have other epsilons.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge_pano.models.segmenter import Prediction

STRIDES = (4, 2, 2, 2)
EPSILON = 1e-6
Shapes = Mapping[str, torch.Size]


def _within(shapes: Shapes, prefix: str) -> Shapes:
    return {name.removeprefix(prefix): shape for name, shape in shapes.items() if name.startswith(prefix)}


class _Reduction(nn.Module):
    """A strided convolution and a norm, from maps (B, H, W, C) to fewer."""

    def __init__(self, shape: torch.Size, stride: int, padding: int, epsilon: float) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(shape[1], shape[0], shape[2], stride, padding), nn.LayerNorm(shape[0], epsilon)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class _Block(nn.Module):
    def __init__(self, shapes: Shapes, head_width: int, reduction_epsilon: float) -> None:
        super().__init__()
        (inner, width), self.head_width = shapes["fc1.weight"], head_width
        self.norm1, self.norm2 = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.q, self.k, self.v, self.proj = (nn.Linear(width, width) for _ in range(4))
        reduction = shapes.get("sr.conv.weight")
        self.sr = _Reduction(reduction, reduction[2], 0, reduction_epsilon) if reduction else nn.Identity()
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)
        self.dwconv = nn.Conv2d(inner, inner, 3, padding=1, groups=inner)

    def _by_head(self, layer: nn.Linear, maps: Tensor) -> Tensor:
        heads = layer.out_features // self.head_width
        return layer(maps).reshape(maps.shape[0], -1, heads, self.head_width).transpose(1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        queries = self.norm1(maps)
        keys = self.sr(queries)
        attended = F.scaled_dot_product_attention(
            self._by_head(self.q, queries), self._by_head(self.k, keys), self._by_head(self.v, keys)
        )
        maps = maps + self.proj(attended.transpose(1, 2).reshape(*maps.shape[:3], self.proj.in_features))
        mixed = self.dwconv(self.fc1(self.norm2(maps)).permute(0, 3, 1, 2))
        return maps + self.fc2(F.gelu(mixed).permute(0, 2, 3, 1))


class _Stage(nn.Module):
    def __init__(self, shapes: Shapes, stride: int, head_width: int, reduction_epsilon: float) -> None:
        super().__init__()
        patches = shapes["embed.conv.weight"]
        if patches[0] % head_width:
            raise ValueError(f"a stage's width, {patches[0]}, is not a multiple of the first's")
        self.embed = _Reduction(patches, stride, patches[2] // 2, reduction_epsilon)
        depth = sum(name.endswith(".fc1.weight") for name in shapes)
        blocks = (_Block(_within(shapes, f"blocks.{index}."), head_width, reduction_epsilon) for index in range(depth))
        self.blocks, self.norm = nn.Sequential(*blocks), nn.LayerNorm(patches[0], EPSILON)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embed(maps)))


def _unit(inputs: int, outputs: int, normed: bool) -> nn.Sequential:
    rest = [nn.BatchNorm2d(outputs), nn.ReLU()] if normed else []
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=not normed), *rest)


class SegFormer(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        # The authors' head projects linearly, and joins the coarsest map first. open-mmlab's does neither.
        self.by_authors = "laterals.0.0.bias" in shapes
        widths = [shapes[f"stages.{index}.embed.conv.weight"][0] for index in range(len(STRIDES))]
        self.stages = nn.ModuleList(
            _Stage(_within(shapes, f"stages.{index}."), stride, widths[0], 1e-5 if self.by_authors else EPSILON)
            for index, stride in enumerate(STRIDES)
        )
        class_count, width = shapes["classifier.weight"][:2]
        self.laterals = nn.ModuleList(_unit(each, width, normed=not self.by_authors) for each in widths)
        self.fuse = _unit(len(widths) * width, width, normed=True)
        self.classifier = nn.Conv2d(width, class_count, 1)

    def forward(self, normalised_rgb: Tensor) -> Prediction:
        maps = normalised_rgb.permute(0, 2, 3, 1)
        scales: list[Any] = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            maps = stage(maps)
            projected = lateral(maps.permute(0, 3, 1, 2))
            scales.append(F.interpolate(projected, scales[0].shape[2:], mode="bilinear") if scales else projected)
        joined = torch.cat(scales[::-1] if self.by_authors else scales, 1)
        return Prediction(self.classifier(self.fuse(joined)), maps.permute(0, 3, 1, 2))
