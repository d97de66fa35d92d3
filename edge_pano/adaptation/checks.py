"""Checks without labels, on held-out frames. They catch a run that went wrong; they are not accuracy."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from edge_pano.adaptation.method import Method
from edge_pano.adaptation.sampling.footage import Footage
from edge_pano.adaptation.training.hardware import Hardware
from edge_pano.common.values import IGNORE
from edge_pano.evaluation.metrics import Confusion
from edge_pano.geometry.rig import Mounted, Rig
from edge_pano.geometry.tables import build_table, own_lens
from edge_pano.models.segmenter import Segmenter
from edge_pano.runtime.enlarging import enlarged_argmax
from edge_pano.storage.run import Check

SECOND_SCALE = 0.75  # of the mirrored view against which consistency is measured
FEATURE_POINTS = 3000
COMMON_SHARE = 0.001
VANISHED = 0.1  # of the share that the source model and the teacher both give
# A model passes above these, or if it is about as good as the source model, whose figure may be lower.
GOOD_AGREEMENT, GOOD_IOU, GOOD_CONSISTENCY, SLACK = 0.8, 0.45, 0.85, 0.05


@dataclass(frozen=True)
class Observation:
    """What a model makes of the held-out frames. Each entry is one sheet at the network's scale."""

    images: np.ndarray  # (N, H, W, 3)
    labels: np.ndarray  # (N, H, W), 255 outside the scene
    consistency: float
    finite: bool
    features: np.ndarray  # (M, C), from the same places for every model
    feature_labels: np.ndarray  # (M,)


def _at_size(labels: np.ndarray, like: np.ndarray) -> np.ndarray:
    return cv2.resize(labels, like.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


class _Sight:
    """The tables from the sheets to some views of them, and from those to the views on which models are compared."""

    def __init__(self, footage: Footage, views: list[Mounted], common: list[Mounted]) -> None:
        self.inward, self.count = footage.table_to(views), len(views)
        rigs = Rig.stacked(views), Rig.stacked(common)
        self.outward = build_table(*rigs, pairing=own_lens, blend=False, antialias=False).nearest()


@torch.no_grad()
def observe(
    model: Segmenter, footage: Footage, hardware: Hardware, views_at: Callable[[float], list[Mounted]]
) -> Observation:
    """`views_at` gives the model's own views at a multiple of its scale."""
    finite, common = all(tensor.isfinite().all() for tensor in model.parameters()), footage.at_scale(1)
    usual, smaller = (_Sight(footage, views_at(scale), common) for scale in (1, SECOND_SCALE))

    def segment(index: int, sight: _Sight, direction: int) -> tuple[np.ndarray, np.ndarray]:
        """Labels on the common views' canvas, and features on that of the model's own."""
        nonlocal finite
        labels, maps = [], []
        for image in np.split(sight.inward.apply(footage.store[index]), sight.count):
            logits, features = (each.cpu().numpy() for each in hardware.predict(model, image[None, :, ::direction]))
            finite = finite and np.isfinite(logits).all()
            found = enlarged_argmax(np.nan_to_num(logits.swapaxes(0, 1)), len(image) // logits.shape[2])
            labels.append(found[0, :, ::direction])
            maps.append(np.nan_to_num(features[0]).transpose(1, 2, 0))
        return sight.outward.apply(np.concatenate(labels)), np.concatenate(maps)

    images, labels, steady, points, table = [], [], [], [], footage.table_to(common)
    for index in footage.held_out:
        pictures, shown = footage.draw(index, common, table)
        scene, (found, features) = np.concatenate(list(shown)), segment(index, usual, 1)
        steady.append((found == segment(index, smaller, -1)[0])[scene])
        images.append(pictures)
        labels.append(np.where(scene, found, np.uint8(IGNORE)).reshape(shown.shape))
        places = np.random.default_rng(0).choice(np.flatnonzero(scene), FEATURE_POINTS)
        cells = usual.outward.pixels.reshape(-1, 2)[places] / usual.outward.source_size * features.shape[1::-1]
        points.append((features[tuple(cells.astype(int).T[::-1])], found.ravel()[places]))
    features, feature_labels = (np.concatenate(parts) for parts in zip(*points, strict=True))
    consistency = float(np.concatenate(steady).mean())
    return Observation(
        np.concatenate(images), np.concatenate(labels), consistency, bool(finite), features, feature_labels
    )


def teacher_view(method: Method, source: Observation) -> np.ndarray:
    """The teacher's labels, laid out like an observation's."""
    canvases = [method.teacher_labels(index) for index in method.footage.held_out]
    sheets = [
        sheet for each in canvases if each is not None for sheet in np.split(each, len(method.footage.sheets.cameras))
    ]
    if not sheets:
        return source.labels
    labels = np.stack([_at_size(sheet, source.labels[0]) for sheet in sheets])
    return np.where(source.labels == IGNORE, np.uint8(IGNORE), labels)


def shares(labels: np.ndarray, class_count: int) -> np.ndarray:
    counts = np.bincount(labels.ravel(), minlength=IGNORE + 1)[:class_count]
    return counts / max(counts.sum(), 1)


def judge(
    before: Observation, after: Observation, teacher: np.ndarray, names: tuple[str, ...], diverged: bool
) -> list[Check]:
    source_share, teacher_share, share = (shares(each, len(names)) for each in (before.labels, teacher, after.labels))
    common = teacher_share >= COMMON_SHARE
    old, new = Confusion(len(names)), Confusion(len(names))
    old.add(before.labels, teacher)
    new.add(after.labels, teacher)

    def compared(name: str, was: float, now: float, good: float) -> Check:
        least = min(good, was - SLACK)
        return Check(name=name, passed=now >= least, detail=f"{now:.1%}; source model {was:.1%}; at least {least:.1%}")

    expected = np.minimum(source_share, teacher_share)
    lost = [names[index] for index in np.flatnonzero((expected >= COMMON_SHARE) & (share < VANISHED * expected))]
    finite = after.finite and not diverged
    return [
        Check(
            name="no NaN", passed=finite, detail="all finite" if finite else "the loss or the outputs are not finite"
        ),
        compared("pixels that agree with the teacher", old.accuracy, new.accuracy, GOOD_AGREEMENT),
        compared(
            "mean overlap of classes with the teacher's", old.iou[common].mean(), new.iou[common].mean(), GOOD_IOU
        ),
        compared("consistency across views", before.consistency, after.consistency, GOOD_CONSISTENCY),
        Check(name="no class vanished", passed=not lost, detail=f"lost: {', '.join(lost) or 'none'}"),
    ]
