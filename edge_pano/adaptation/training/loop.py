"""The training loop that every method runs on."""

import io
import json
import time
from abc import ABC, abstractmethod
from bisect import bisect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from edge_pano.adaptation.training.budget import Budget
from edge_pano.adaptation.training.hardware import Hardware
from edge_pano.common.console import console, log, progress_bar
from edge_pano.common.errors import EdgePanoError
from edge_pano.storage.files import write_atomically

CHECKPOINT_EVERY_S = 40
WARM_UP = 0.05  # of the schedule
DECAY_POWER = 0.9
MOST_BAD_STEPS = 20  # in a row; FP16 skips up to 16 while it finds its scale
LOG_POINTS = 200


class Trainable(nn.Module, ABC):
    """What the loop trains. It stays in eval mode unless it says otherwise, which freezes BatchNorm's statistics."""

    batch_size: int  # the loop halves it when the GPU's memory runs out
    least_batch = 1
    stage_ends: tuple[float, ...] = (1,)  # shares of the schedule; each stage warms up and decays by itself

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """For AdamW, each with its peak `lr`."""

    @abstractmethod
    def forward(self, random: np.random.Generator) -> dict[str, Tensor]:
        """Draw a batch with `random`, and return its weighted losses by name."""

    def begin_stage(self, stage: int) -> None:
        """Called in every process before a stage's first step, with the weights saved, and again on resuming in it."""


class Trainer:
    """Steps until the budget is spent. With a `checkpoint` path it saves there, and resumes from there."""

    def __init__(
        self, method: Trainable, hardware: Hardware, budget: Budget, seed: int, checkpoint: Path | None = None
    ) -> None:
        self.method, self.hardware, self.budget, self.seed, self.checkpoint = method, hardware, budget, seed, checkpoint
        self.optimiser = torch.optim.AdamW(method.parameter_groups(), weight_decay=1e-4, fused=True)
        self.peak_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.step, self.progress, self.bad_steps = 0, 0.0, 0
        self.history: list[dict[str, float]] = []  # mean losses over stretches of the schedule
        self._stretch: list[dict[str, float]] = []
        if checkpoint and checkpoint.exists():
            self._resume(checkpoint)
        self._batch_limit = checkpoint.with_name("batch-limit") if checkpoint else None
        if self._batch_limit and self._batch_limit.exists():
            method.batch_size = min(method.batch_size, int(self._batch_limit.read_bytes()))

    @property
    def diverged(self) -> bool:
        return self.bad_steps >= MOST_BAD_STEPS or 0 < self.bad_steps == self.step

    @property
    def stage(self) -> int:
        return bisect(self.method.stage_ends[:-1], self.progress)

    def train(self) -> None:
        module: nn.Module = self.method
        self.method.begin_stage(self.stage)
        if self.hardware.processes > 1:
            self._gradients(module, may_shrink=True)  # settles the batch size: DDP cannot redo half a step
            module = DistributedDataParallel(module, find_unused_parameters=True)
        while self._goes_on:
            self._train_stage(module)
            if self._goes_on:
                self.method.begin_stage(self.stage)

    @property
    def _goes_on(self) -> bool:
        return self.progress < 1 and self.bad_steps < MOST_BAD_STEPS

    def _train_stage(self, module: nn.Module) -> None:
        stage, saved_at = self.stage, time.monotonic()
        with progress_bar() as bar:
            task = bar.add_task("training", total=1, visible=self.hardware.leads)
            while self._goes_on and self.stage == stage:
                began, before = time.monotonic(), self.progress
                losses = self._take_step(module)
                self.progress = self.hardware.agree(self._advanced(time.monotonic() - began))
                self._note(losses, before)
                bar.update(task, completed=self.progress, description=f"step {self.step}, loss {losses['total']:.3f}")
                if self.progress >= 1 or self.stage != stage or time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                    self._save()
                    saved_at = time.monotonic()
        self._stretch = []  # the next stage has other losses

    def _advanced(self, step_s: float) -> float:
        """The step took its share of the time that was left, so the schedule ends with the budget, resumed or not."""
        if self.budget.steps:
            return self.step / self.budget.steps
        left_s = self.budget.left_s
        return 1 if left_s < step_s / 2 else self.progress + (1 - self.progress) * step_s / (step_s + left_s)

    def _take_step(self, module: nn.Module) -> dict[str, float]:
        start, end = (0, *self.method.stage_ends)[self.stage : self.stage + 2]
        done = (self.progress - start) / (end - start)
        factor = min(1, 0.02 + done / WARM_UP) * (1 - done) ** DECAY_POWER
        for group, peak in zip(self.optimiser.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * factor
        losses = self._gradients(module, may_shrink=self.hardware.processes == 1)
        self.scaler.unscale_(self.optimiser)
        # Gradients are the same in every process, so all of them skip a bad step together.
        groups = self.optimiser.param_groups
        finite = all(nn.utils.clip_grad_norm_(group["params"], 5).isfinite() for group in groups)
        if finite:
            self.scaler.step(self.optimiser)
        self.scaler.update()
        self.step, self.bad_steps = self.step + 1, 0 if finite else self.bad_steps + 1
        return losses

    def _gradients(self, module: nn.Module, may_shrink: bool) -> dict[str, float]:
        while True:
            self.optimiser.zero_grad()
            try:
                return self._backpropagate(module)
            except torch.cuda.OutOfMemoryError:
                if self.method.batch_size // 2 < self.method.least_batch:
                    raise
                if not may_shrink:
                    if self._batch_limit:
                        write_atomically(self._batch_limit, str(self.method.batch_size // 2))
                    raise EdgePanoError("out of GPU memory; the same command resumes with half the batch") from None
            torch.cuda.empty_cache()  # outside the handler, whose traceback holds the tensors
            self.method.batch_size //= 2
            log.warning("out of GPU memory; going on with a batch of %d", self.method.batch_size)

    def _backpropagate(self, module: nn.Module) -> dict[str, float]:
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        random = np.random.default_rng([self.seed, self.hardware.rank, self.step])
        torch.manual_seed(int(random.integers(2**63)))
        losses = module(random)
        total = torch.stack(list(losses.values())).sum()
        self.scaler.scale(total).backward()
        return {name: loss.item() for name, loss in (losses | {"total": total}).items()}

    def _note(self, losses: dict[str, float], before: float) -> None:
        if np.isfinite(losses["total"]):
            self._stretch.append(losses)
        if self._stretch and int(self.progress * LOG_POINTS) > int(before * LOG_POINTS):
            means = {name: float(np.mean([each[name] for each in self._stretch])) for name in losses}
            self.history.append({"step": self.step, **means})
            self._stretch = []
        if self.hardware.leads and not console.is_terminal and int(self.progress * 10) > int(before * 10):
            log.info("training: %.0f%%, step %d, loss %.3f", 100 * self.progress, self.step, losses["total"])

    def _save(self) -> None:
        if not (self.checkpoint and self.hardware.leads):
            return
        state = {name: getattr(self, name).state_dict() for name in ("method", "optimiser", "scaler")}
        state["place"] = json.dumps([self.step, self.progress, self.method.batch_size, self.history])
        buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError; Python does not
        torch.save(state, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())
        self.budget.record()

    def _resume(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        for name in ("method", "optimiser", "scaler"):
            if state[name]:  # a scaler that was off has no state
                getattr(self, name).load_state_dict(state[name])
        self.step, self.progress, self.method.batch_size, self.history = json.loads(state["place"])
        log.info("resuming at step %d, %.0f%% through the training", self.step, 100 * self.progress)
