"""A method is one file and one line. This one is the example of CONTRIBUTING.md."""

import sys
from pathlib import Path

import pytest

import edge_pano
from edge_pano.adaptation import methods
from edge_pano.storage.run import Run
from tests.helpers.adapting import logged, weights

SOURCE = '''"""Entropy minimisation: the model grows surer of what it already thinks."""

from typing import Any

import numpy as np
import torch

from edge_pano.adaptation.losses.entropy import entropy_loss
from edge_pano.adaptation.losses.labels import resized
from edge_pano.adaptation.method import Method
from edge_pano.adaptation.sampling.footage import Sight
from edge_pano.adaptation.training.settings import Rate
from edge_pano.common.values import Value


class EntropySettings(Value):
    learning_rate: Rate = 1e-5


class Entropy(Method):
    Settings = EntropySettings  # under `entropy:` in --config
    batch_size = 1

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.model.parameters()), "lr": self.settings.learning_rate}]

    def forward(self, random: np.random.Generator) -> dict[str, torch.Tensor]:
        sight = Sight(self.footage, self.views(1))
        logits = self.hardware.predict(self.model, sight.images(random.choice(self.footage.training))).logits
        scene = torch.from_numpy(sight.scene).to(logits.device)
        return {"entropy": entropy_loss(resized(logits, scene), scene)}
'''


@pytest.fixture
def _registered(tmp_path, monkeypatch):
    Path("entropy.py").write_text(SOURCE)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setitem(methods.METHODS, "entropy", "Entropy")
    yield
    del sys.modules[f"{methods.__name__}.entropy"]


@pytest.mark.usefixtures("_registered")
def test_it_gets_its_settings_the_loop_and_the_checks(job):
    run = edge_pano.adapt(config=job, method="entropy", entropy={"learning_rate": 2e-4})
    manifest = Run(run).read()
    assert (manifest.status, manifest.settings["entropy"]) == ("adapted", {"learning_rate": 2e-4})
    assert "entropy" in logged(run)[0] and weights(run) != weights(job["model"])
    with pytest.raises(edge_pano.InputError, match="did you mean 'learning_rate'"):
        edge_pano.adapt(config=job, method="entropy", entropy={"learning_rat": 1})
