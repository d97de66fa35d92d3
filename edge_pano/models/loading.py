"""From MODEL, as users give it, to a segmenter."""

from importlib import import_module
from pathlib import Path
from typing import Any

from edge_pano.common.documents import read_json
from edge_pano.common.errors import InputError
from edge_pano.common.values import unknown
from edge_pano.models.kinds import KINDS, kind_of
from edge_pano.models.segmenter import DESCRIPTION, Description, Segmenter
from edge_pano.storage.run import Run


def load_model(model: str | Path) -> Segmenter:
    """Any MODEL of docs/models.md; on the CPU, in eval mode."""
    kind, folder = kind_of(model), Path(model)
    if (run := Run(folder)).exists:
        run.read_finished()
        folder = run.model
    elif not (folder / DESCRIPTION).exists():
        return _module(kind).load(str(model)).eval()
    description = Description.parse(
        read_json(folder / DESCRIPTION, "copy the model again"), f"{folder / DESCRIPTION} is damaged"
    )
    if description.kind not in KINDS:
        raise InputError(f"{folder / DESCRIPTION}: {unknown('kind of model', description.kind, KINDS)}")
    saved = "edge" if description.edge else "factory" if description.factory else description.kind
    return _module(saved).reopen(folder, description).eval()


def _module(kind: str) -> Any:
    """Imported only now, since transformers takes seconds."""
    return import_module(f"edge_pano.models.{kind}")
