"""A bundle: the folder that `export` writes. Its layout is in docs/export.md."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from edge_pano.common.errors import InputError
from edge_pano.common.values import Value
from edge_pano.geometry.rig import Rig
from edge_pano.geometry.view import View
from edge_pano.storage.classes import Classes
from edge_pano.storage.files import read_manifest
from edge_pano.storage.run import Student

Precision = Literal["int8", "fp16", "fp32"]  # from the fastest to the safest
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # never a path, so nothing points outside the bundle

MANIFEST = "bundle.json"
NETWORKS: dict[Precision, str] = {"int8": "int8-tensorrt.onnx", "fp16": "fp16-tensorrt.onnx", "fp32": "fp32.onnx"}
CPU_INT8_NETWORK = "int8-cpu.onnx"
FUSED = "fused-tensorrt.onnx"
MASK = "mask.png"
WEIGHTLESS = ".weightless"  # ends the name of a graph that borrows its weights, and so is no ONNX file to open


def reference_names(index: int) -> tuple[str, str]:
    return f"reference-{index}.jpg", f"reference-{index}-labels.png"


class Digest(Value):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Digest":
        content = path.read_bytes()
        return cls(size=len(content), sha256=hashlib.sha256(content).hexdigest())


class Agreement(Value):
    """One graph's labels against the float model's. All figures are fractions; absent classes are None."""

    name: str
    frames: int
    pixels: float
    iou: tuple[float | None, ...]  # by class id
    share: tuple[float, ...]  # of the float model's labels
    failed: tuple[str, ...]  # the classes that are too common to be this far off
    kept_float: tuple[str, ...] = ()  # layers that were too sensitive for the precision

    @property
    def passed(self) -> bool:
        return not self.failed


class BundleManifest(Value):
    format_version: int = 1
    model: str
    status: Literal["unadapted", "adapted", "kept-source"]
    student: Student | None = None
    view: View
    rig: Rig  # the view's camera, fitted to the exported frame size
    classes: Classes
    precision: Precision
    compact: bool = False  # only the CPU's INT8 network holds the weights
    stride: Literal[1, 2, 4, 8, 16, 32]
    only_batch_shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None  # set if the network takes no other
    reference_source: Literal["footage", "rendered"]
    reference_count: PositiveInt
    checks: tuple[Agreement, ...] = ()
    files: dict[FileName, Digest]


class Bundle:
    """Every path that it hands out has been checked against the manifest."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder / MANIFEST, BundleManifest, "bundle")
        self._verified: set[str] = set()
        for name, digest in self.manifest.files.items():
            if not (self.folder / name).is_file():
                raise self._damaged(name, "is missing")
            if (size := (self.folder / name).stat().st_size) != digest.size:
                raise self._damaged(name, f"is truncated or changed: it has {size} bytes, not {digest.size}")

    def _damaged(self, name: str, problem: str) -> InputError:
        return InputError(f"{self.folder / name} {problem}; copy or export the bundle again")

    def _file(self, name: str) -> Path:
        if name not in self._verified:
            if name not in self.manifest.files:
                raise self._damaged(MANIFEST, f"does not list {name}")
            if Digest.of(self.folder / name) != self.manifest.files[name]:
                raise self._damaged(name, "is damaged: its checksum is not the one in the manifest")
            self._verified.add(name)
        return self.folder / name

    def _graph(self, name: str) -> Path:
        return self._file(name + WEIGHTLESS if self.manifest.compact else name)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        """Its own precision, and then the safer ones that it also holds."""
        return PRECISIONS[PRECISIONS.index(self.manifest.precision) :]

    def network(self, precision: Precision) -> Path:
        """For TensorRT, and as "fp32" for anything: (B, 3, H, W) float32 BGR from 0 to 255 -> float32 logits.

        Open this file, and `fused`, with `fusing.sharing.whole_graph`.
        """
        return self._graph(NETWORKS[precision])

    @property
    def cpu_precision(self) -> Precision:
        return "int8" if self.manifest.precision == "int8" else "fp32"

    @property
    def cpu_network(self) -> Path:
        return self._file(CPU_INT8_NETWORK) if self.cpu_precision == "int8" else self.network("fp32")

    @property
    def fused(self) -> Path:
        """The TensorRT graph for the manifest's precision, rig and view, and the bundle's mask."""
        return self._graph(FUSED)

    @property
    def mask(self) -> Path | None:
        return self._file(MASK) if MASK in self.manifest.files else None

    @property
    def references(self) -> list[tuple[Path, Path]]:
        """Canvases of the manifest's rig, each with the float model's labels in the manifest's view."""
        names = map(reference_names, range(self.manifest.reference_count))
        return [(self._file(frame), self._file(labels)) for frame, labels in names]

    def require_batch_shape(self, shape: tuple[int, int, int]) -> None:
        only = self.manifest.only_batch_shape
        if only and only != shape:
            raise InputError(
                f"this needs {shape[0]} view(s) of {shape[2]}×{shape[1]}, but the network in {self.folder} only takes "
                f"{only[0]} of {only[2]}×{only[1]}; export the model again with this camera and view"
            )
