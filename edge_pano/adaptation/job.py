"""`adapt`, from its arguments to a finished run."""

import copy
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_pano.adaptation.checks import Findings, examine, observe
from edge_pano.adaptation.method import Context, Method
from edge_pano.adaptation.methods import method_named
from edge_pano.adaptation.methods.edge import EdgeDistill
from edge_pano.adaptation.report import render_report
from edge_pano.adaptation.sampling.footage import Footage, prepare_footage
from edge_pano.adaptation.sampling.labelled import LabelledCrops
from edge_pano.adaptation.settings import Settings, gather_settings
from edge_pano.adaptation.slimming.inheriting import inherit
from edge_pano.adaptation.slimming.sizes import DEFAULT_SIZE, SIZES, size_for
from edge_pano.adaptation.training.budget import Budget
from edge_pano.adaptation.training.claiming import claim_run, digest_of_files
from edge_pano.adaptation.training.hardware import Hardware
from edge_pano.adaptation.training.loop import Trainer
from edge_pano.adaptation.training.settings import name_of
from edge_pano.adaptation.training.store import ArrayStore
from edge_pano.common.console import log
from edge_pano.common.errors import InputError
from edge_pano.common.values import Config
from edge_pano.evaluation.datasets import open_dataset
from edge_pano.evaluation.scoring import Scores
from edge_pano.exporting.evaluating import open_scored, score_model
from edge_pano.exporting.tracing import torch_network
from edge_pano.geometry.view import View
from edge_pano.media.images import write_image
from edge_pano.media.sources import Source
from edge_pano.models.loading import load_model
from edge_pano.models.segmenter import Segmenter
from edge_pano.runtime.setup import Setup
from edge_pano.storage.files import new_folder, write_atomically
from edge_pano.storage.run import Run, RunManifest, Student

REPORT_S = 3  # beyond the model's own passes


def adapt(
    footage: str | Path | Sequence[str | Path] | None = None,
    *,
    config: Config = None,
    started: float | None = None,
    **options: Any,
) -> Path:
    """Adapt `model` to unlabelled footage, and return the run's folder. The same call resumes an unfinished run.

    `options` are the settings and VIEW options of docs/adapting.md; they win over `config`, a file or a mapping.
    `minutes` count from `started`, a `time.monotonic()`, which defaults to now.
    """
    started = time.monotonic() if started is None else started
    settings, view_options = gather_settings(config, {"footage": footage or None, **options})
    inherited = Setup.of_model(settings.model, with_mask=settings.mask is None)
    source, setup = inherited.changed(mask=settings.mask, **view_options).open(settings.footage)
    plan = setup.plan_for(source.first())  # what export would refuse is refused now, not after the training
    model = load_model(settings.model)
    _refuse_misfits(settings, model, plan.view)
    labelled = open_dataset(settings.source, model.classes, ids=settings.source_ids) if settings.source else None
    inputs = _digests(source, model, setup) | ({"source": digest_of_files(labelled.files)} if labelled else {})
    crops = LabelledCrops(labelled) if labelled else None  # reads every mask, so stray ids are refused now
    manifest = RunManifest(view=plan.view, rig=plan.rig, settings=settings.identity(), inputs=inputs)
    with claim_run(settings, manifest, settings.footage[0], started, "adapting") as claim:
        _Job(settings, manifest, source, claim.hardware.place(model), setup, crops, *claim).carry_out()
    return claim.run.folder


def _refuse_misfits(settings: Settings, model: Segmenter, view: View) -> None:
    if model.description.edge:
        raise InputError(f"{settings.model} is an edge student; adapt from the full-size model that taught it")
    if settings.student == "same":
        model.require_trainable()
    elif view.projection not in ("equirect", "horizon"):
        raise InputError(f"the edge student has a projection of its own, not {view.projection}; drop --projection")
    torch_network(model)(np.zeros((1, 128, 192, 3), np.uint8))  # it must take a band


def _digests(source: Source, model: Segmenter, setup: Setup) -> dict[str, str]:
    mask = hashlib.sha256(b"" if setup.mask is None else setup.mask.tobytes()).hexdigest()
    return {"model": model.fingerprint(), "footage": digest_of_files(source.files), "mask": mask}


@dataclass
class _Job:
    settings: Settings
    manifest: RunManifest
    source: Source
    model: Segmenter
    setup: Setup
    labelled: LabelledCrops | None
    run: Run
    work: ArrayStore
    hardware: Hardware
    budget: Budget

    def carry_out(self) -> None:
        model, hardware, budget, seed = self.model, self.hardware, self.budget, self.settings.seed
        torch.manual_seed(seed)
        make_method, footage = self._method_maker(), self._footage()
        with budget.needed_again():
            scores = self._score()
        context = Context(
            model, self.manifest.inputs["model"], footage, hardware, budget, self.work, self.labelled, seed
        )
        method = make_method(context).to(hardware.device).eval()
        with budget.needed_again():
            before = observe(model, method.footage, hardware, method.footage.at_scale)
        budget.reserve_s += REPORT_S
        source_weights = copy.deepcopy(model.state_dict()) if method.model is model else None

        trainer = Trainer(method, hardware, budget, seed, self.work)
        trainer.train()
        if not hardware.leads:
            return

        method.finish()
        findings = examine(method, before, trainer)
        if failed := "; ".join(f"{check.name} ({check.detail})" for check in findings.checks if not check.passed):
            context.note(f"The run failed its checks, so it keeps the source weights. Failed: {failed}.")
            if source_weights:
                model.load_state_dict(source_weights)
        elif isinstance(method, EdgeDistill):
            self._adopt(method)
        both_scores = scores, None if failed else self._score()
        self.manifest = self.manifest.replace(
            status="kept-source" if failed else "adapted",
            steps=method.earlier_steps + trainer.step,
            seconds=round(budget.spent_s, 1),
            checks=findings.checks,
            notes=context.notes,
        )
        self._finish(findings, both_scores)

    def _method_maker(self) -> Callable[[Context], Method]:
        """An edge student is made and sized now, so that what cannot work is refused before the teacher starts."""
        settings, edge = self.settings, self.settings.edge
        if settings.student == "same":
            return lambda context: method_named(settings.method)(context, settings.of_method)
        student = inherit(self.model, edge.backbone)
        if settings.fps and self.hardware.leads and "edge-size" not in self.work:
            setting = self.manifest.view, self.manifest.rig, settings.footage
            self.work["edge-size"] = size_for(settings.fps, student, *setting)
        self.hardware.wait()
        size = SIZES[self.work["edge-size"].item() if settings.fps else settings.edge_size or DEFAULT_SIZE]
        return lambda context: EdgeDistill(context, settings.of_method, edge, size, student)

    def _adopt(self, method: EdgeDistill) -> None:
        """The run holds the student and its view, in place of the source model and its own."""
        size, view, rig = method.size, self.manifest.view, self.manifest.rig
        student = Student(size=size.name, source_pixels_per_degree=view.pixels_per_degree)
        self.model, self.setup = method.model, replace(self.setup, view=size.view(self.setup.view, rig))
        self.manifest = self.manifest.replace(view=size.view(view, rig), student=student)

    def _footage(self) -> Footage:
        settings, rig, view = self.settings, self.manifest.rig, self.manifest.view
        recipe = self.manifest.inputs["footage"], rig, view.band, view.pixels_per_degree, settings.max_frames
        store = ArrayStore(settings.cache or self.run.work).sub("footage", *recipe)
        if self.hardware.leads:
            prepare_footage(self.source, rig, view, settings.max_frames, self.budget, store)
        self.hardware.wait()
        if self.setup.mask is None and not self.setup.mask_is_given and "mask" in store:
            self.setup = replace(self.setup, mask=store["mask"])
            log.info("masked %.1f%% of the frame as the vehicle's body or dead borders", 100 * store["mask"].mean())
        return Footage.open(store, rig, view, self.setup.mask)

    def _score(self) -> Scores | None:
        if not (self.settings.score_on and self.hardware.leads):
            return None
        images, labels = self.settings.score_on
        return score_model(self.model, *open_scored(self.setup, images, labels))

    def _finish(self, findings: Findings, scores: tuple[Scores | None, Scores | None]) -> None:
        """The manifest goes last: until then the run is unfinished, and resumes from its final checkpoint."""
        run = self.run
        shutil.rmtree(run.model, ignore_errors=True)
        with new_folder(run.model) as folder:
            self.model.save(folder)
        for index, jpeg in enumerate(findings.footage.whole_frames()):
            write_atomically(run.frames / f"{index:03}.jpg", jpeg)
        if self.setup.mask is not None:
            run.mask.unlink(missing_ok=True)
            write_image(run.mask, self.setup.mask.astype(np.uint8) * 255)
        write_atomically(run.log, "".join(json.dumps(point) + "\n" for point in findings.history))
        write_atomically(
            run.report, render_report(name_of(run.folder), self.manifest, findings, self.setup.mask, scores)
        )
        run.write(self.manifest)
        shutil.rmtree(run.work)
        try:
            run.remember()
        except OSError as error:
            log.warning("cannot note the run in this directory (%s); give `export` its folder", error)
        log.info(
            "%d steps in %.1f minutes; the report is %s", self.manifest.steps, self.budget.spent_s / 60, run.report
        )
