"""`distill` into an edge student, which is pruned as it begins to learn and sees fewer pixels than its teacher."""

from typing import Any

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor

from edge_pano.adaptation.losses.overlap import dice_loss
from edge_pano.adaptation.method import Context
from edge_pano.adaptation.methods.distill import Distill, DistillSettings
from edge_pano.adaptation.slimming.inheriting import make_plain, train_at_unit_scale
from edge_pano.adaptation.slimming.pruning import Pruner
from edge_pano.adaptation.slimming.sizes import Size
from edge_pano.adaptation.training.loop import Trainer
from edge_pano.adaptation.training.settings import Name, Rate
from edge_pano.common.console import log
from edge_pano.common.values import IGNORE, Value
from edge_pano.geometry.lenses.equirect import Horizon
from edge_pano.geometry.rig import Mounted
from edge_pano.models.edge import EdgeSegmenter

PRUNING_SHARE = 0.2  # of the training
PRUNING_SPAN = (0.1, 0.85)  # of that: first the student learns what matters, and last it settles


class EdgeSettings(Value):
    backbone: Name | None = None
    # Both are shares of each filter's own size.
    learning_rate: Rate = 1.5e-3
    head_learning_rate: Rate = 6e-3
    dice_weight: NonNegativeFloat = 1


class EdgeDistill(Distill):
    """Once it is made, its model is pruned. What remains of the budget trains that."""

    model: EdgeSegmenter

    def __init__(
        self, context: Context, settings: DistillSettings, edge: EdgeSettings, size: Size, student: EdgeSegmenter
    ) -> None:
        self.edge, self.size = edge, size
        super().__init__(context, settings, context.hardware.place(student))
        self._prune(context)

    def views(self, scale: float) -> list[Mounted]:
        return self.footage.at_scale(scale * self.size.scale, Horizon)

    def _prepare(self) -> None:
        train_at_unit_scale(self.model)
        self.model.network.stem.requires_grad_(False)  # its gradient is dear, and teaches little

    def parameter_groups(self) -> list[dict[str, Any]]:
        network, rates = self.model.network, self.edge
        return [
            {"params": list(network.stages.parameters()), "lr": rates.learning_rate},
            {"params": list(network.head.parameters()), "lr": rates.head_learning_rate},
            *self._feature_groups(),
        ]

    def _prune(self, context: Context) -> None:
        self.pruner: Pruner | None = Pruner(self.model)
        self.to(self.hardware.device).eval()
        budget = context.budget.split_off(PRUNING_SHARE, context.work.sub("pruning"))
        # Another seed, so that the two stages do not draw the same crops.
        self.pruning = Trainer(self, self.hardware, budget, context.seed + 1, context.work.sub("pruning"))
        if self.hardware.leads:
            log.info("pruning the student")
        self.pruning.train()
        self.pruner.prune_to(self.size.work)
        self.model, self.pruner = self.hardware.place(self.pruner.pruned(self.model)), None
        self.earlier_steps = self.pruning.step
        del self.pruning  # with its optimiser, which holds the unpruned weights
        self._prepare()

    def forward(self, random: np.random.Generator) -> dict[str, Tensor]:
        if self.pruner:
            left = np.interp(self.pruning.progress, PRUNING_SPAN, (1, 0)) ** 2  # quickly while there is much to spare
            self.pruner.prune_to(self.size.work + (1 - self.size.work) * left)
        return super().forward(random)

    def _label_losses(self, logits: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """Dice gives small classes a say in which channels are pruned."""
        surest, labels = probabilities.max(1)
        dice = dice_loss(logits, labels.where(surest > 0, IGNORE))
        return super()._label_losses(logits, probabilities) | {"dice": self.edge.dice_weight * dice}

    def finish(self) -> None:
        make_plain(self.model)
