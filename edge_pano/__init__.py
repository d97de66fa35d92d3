"""Adapt a segmentation model to a 360° or fisheye camera without labels, and run it with TensorRT."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import edge_pano` is quick and `Engine` never brings in torch.
_HOMES = {
    "Engine": "runtime.engine",
    "InputError": "common.errors",
    "Service": "runtime.live.service",
    "adapt": "adaptation.job",
    "evaluate": "exporting.evaluating",
    "export": "exporting.job",
    "load_camera": "cameras.loading",
    "promote": "adaptation.vehicle.promoting",
    "readapt": "adaptation.vehicle.rounds",
    "train": "adaptation.supervised.job",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edge_pano' has no attribute {name!r}")
    return getattr(import_module(f"edge_pano.{_HOMES[name]}"), name)
