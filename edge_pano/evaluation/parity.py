"""Does a faster graph give the float model's labels? Export and every new engine ask this, class by class."""

from collections.abc import Iterable, Sequence

import numpy as np

from edge_pano.evaluation.metrics import Confusion
from edge_pano.evaluation.scores import aligned
from edge_pano.storage.bundle import Agreement
from edge_pano.storage.classes import Classes

LEAST_SHARE = 0.001  # a rarer class is a handful of boundary pixels
LEAST_IOU = 0.8


def compare(name: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: Classes) -> Agreement:
    """`pairs` are a graph's labels and the float model's, frame by frame. Where the latter are 255, nothing counts."""
    confusion, frames = Confusion(len(classes.names)), 0
    for labels, expected in pairs:
        confusion.add(labels, expected)
        frames += 1
    # A class that appears from nowhere is as wrong as one that vanishes.
    common = np.maximum(confusion.truth_share, confusion.predicted_share) >= LEAST_SHARE
    return Agreement(
        name=name,
        frames=frames,
        pixels=float(confusion.accuracy),
        iou=tuple(None if np.isnan(iou) else float(iou) for iou in confusion.iou),
        share=tuple(map(float, confusion.truth_share)),
        failed=tuple(classes.names[index] for index in np.flatnonzero(common & (confusion.iou < LEAST_IOU))),
    )


def describe_failure(agreement: Agreement, classes: Classes) -> str:
    worst = ", ".join(f"{name} {agreement.iou[classes.names.index(name)]:.2f}" for name in agreement.failed[:5])
    return f"{agreement.name} does not match the float model: IoU under {LEAST_IOU} for {worst}"


def tabulate(agreements: Sequence[Agreement], classes: Classes) -> str:
    """The IoU with the float model: a row for each class that occurs, and a column for each graph."""
    rows = [["class", "share", *(each.name for each in agreements)]]
    for index, name in enumerate(classes.names):
        ious = [each.iou[index] for each in agreements]
        if any(iou is not None for iou in ious):
            cells = ["-" if iou is None else f"{iou:.3f}" for iou in ious]
            rows.append([name, f"{agreements[0].share[index]:.2%}", *cells])
    means = [np.mean([iou for iou in each.iou if iou is not None]) for each in agreements]
    rows.append(["mean IoU", "", *(f"{mean:.3f}" for mean in means)])
    rows.append(["same pixels", "", *(f"{each.pixels:.2%}" for each in agreements)])
    return aligned(rows)
