"""Everything that `adapt` can be told, on the command line or in a `--config` file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from edge_pano.adaptation.methods import METHODS
from edge_pano.adaptation.methods.dada import DadaSettings
from edge_pano.adaptation.methods.distill import DistillSettings
from edge_pano.adaptation.methods.edge import EdgeSettings
from edge_pano.adaptation.methods.sfuda360 import Sfuda360Settings
from edge_pano.adaptation.sampling.footage import FEWEST_FRAMES
from edge_pano.adaptation.slimming.sizes import SIZES
from edge_pano.common.errors import InputError
from edge_pano.common.values import Config, Value, merge_settings, unknown
from edge_pano.geometry.view import View

DEFAULT_MINUTES = 20
LIMITS = ("minutes", "steps")


class Settings(Value):
    footage: tuple[Path, ...]
    model: str
    source: str | None = None  # labelled pictures, for dada
    source_ids: str | None = None  # what the ids in their masks mean
    out: Path | None = None
    mask: Path | None = None
    method: str = "distill"
    student: Literal["same", "edge"] = "same"
    edge_size: str | None = None
    fps: PositiveFloat | None = None
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    seed: NonNegativeInt = 0
    max_frames: int = Field(200, ge=FEWEST_FRAMES, le=10_000)
    score_on: tuple[Path, Path] | None = None  # images and their labels, for the report alone
    cache: Path | None = None  # keeps frames and the teacher's work for other runs to share
    device: Literal["auto", "cpu", "cuda"] = "auto"
    mixed_precision: bool = True
    dada: DadaSettings = DadaSettings()
    distill: DistillSettings = DistillSettings()
    edge: EdgeSettings = EdgeSettings()
    sfuda360: Sfuda360Settings = Sfuda360Settings()

    @field_validator("footage", mode="before")
    @classmethod
    def _one_or_many(cls, footage: object) -> object:
        return [footage] if isinstance(footage, str | Path) else footage

    @field_validator("model", "source", "source_ids", mode="before")
    @classmethod
    def _as_text(cls, name: object) -> object:
        return str(name) if isinstance(name, Path) else name

    @field_validator("method")
    @classmethod
    def _is_known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(unknown("method", method, METHODS))
        return method

    @model_validator(mode="after")
    def _has_one_limit(self) -> "Settings":
        if self.minutes and self.steps:
            raise ValueError("give --minutes or --steps, not both")
        return self

    @model_validator(mode="after")
    def _has_a_source_for_dada(self) -> "Settings":
        if self.method == "dada" and not self.source:
            raise ValueError("dada needs labelled pinhole images; give --source DATA, or use distill, which needs none")
        if self.method != "dada" and self.source:
            raise ValueError(f"{self.method} reads no labelled images; drop --source, or add --method dada")
        return self

    @model_validator(mode="after")
    def _has_a_teacher_for_its_student(self) -> "Settings":
        if self.student == "edge" and self.method != "distill":
            raise ValueError(f"distill teaches the edge student; run {self.method} first, and give its run as --model")
        if self.student != "edge" and (self.edge_size or self.fps or self.edge != EdgeSettings()):
            raise ValueError("--fps, --edge-size and the settings under 'edge' need --student edge")
        if self.edge_size and self.fps:
            raise ValueError("give --edge-size or --fps, not both")
        if self.edge_size and self.edge_size not in SIZES:
            raise ValueError(unknown("size", self.edge_size, SIZES))
        return self

    def identity(self) -> dict[str, Any]:
        """What the run stores, and what a command must repeat to resume it."""
        unused = set(METHODS) - {self.method} | (set() if self.student == "edge" else {"edge", "edge_size", "fps"})
        stated = self.model_dump(mode="json", exclude={"out", "device", "score_on", *unused})
        return stated | {"footage": [str(path.resolve()) for path in self.footage]}


def with_one_limit(merged: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Either limit among the options replaces both of the file's. With none anywhere, it is the default time."""
    for given in (options, merged):
        if any(given.get(key) is not None for key in LIMITS):
            return merged | {key: given.get(key) for key in LIMITS}
    return merged | {"minutes": DEFAULT_MINUTES}


def gather_settings(config: Config, options: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The settings and the VIEW options."""
    merged, origin = merge_settings(config, options, [*Settings.model_fields, *View.model_fields])
    merged = with_one_limit(merged, options)
    for key, option in (("footage", "FOOTAGE"), ("model", "--model")):
        if not merged.get(key):
            raise InputError(f"no {key} was given; expected {option}, or '{key}:' in --config")
    view = {key: value for key, value in merged.items() if key in View.model_fields}
    return Settings.parse({key: merged[key] for key in merged.keys() - view}, origin), view
