"""Files of weights. Reading one never runs code."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from edge_pano.common.errors import InputError
from edge_pano.models.pickles import TorchFile

WEIGHTS = "model.safetensors"
WRAPPERS = ("state_dict", "model", "model_state", "model_state_dict")  # under which trainers keep the weights
WRAPPED = r"^((module|_orig_mod)\.)+"  # what DataParallel and torch.compile put before each name


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    meta: dict[Any, Any]  # what is beside them; of that, only text, numbers and containers are real


def read_weights(path: str | Path) -> dict[str, Tensor]:
    """A state dict from safetensors or from any file that `torch.save` wrote."""
    return read_checkpoint(Path(path)).weights


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"the weights {path} {'are not a file' if path.exists() else 'do not exist'}")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith((b"version https://git-lfs", b"<")):
        raise InputError(f"{path} is a web page or a Git LFS pointer, not the weights; download the file itself")
    try:
        weights, meta = (safetensors.torch.load_file(path), {}) if start[8:9] == b"{" else _unwrapped(TorchFile(path))
    except (SafetensorError, ValueError) as error:
        raise InputError(f"the weights in {path} are damaged or unreadable ({error}); copy them again") from None
    if not weights:
        raise InputError(
            f"{path} holds no state dict, and a pickled model or program is never run; "
            "save the weights alone, with torch.save(model.state_dict(), ...)"
        )
    return Checkpoint({re.sub(WRAPPED, "", name): tensor for name, tensor in weights.items()}, meta)


def _unwrapped(file: TorchFile) -> Checkpoint:
    content = file.content if isinstance(file.content, dict) else {}
    state = next((content[key] for key in WRAPPERS if isinstance(content.get(key), dict)), content)
    return Checkpoint(file.tensors(state), content["meta"] if isinstance(content.get("meta"), dict) else {})


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    """Not by `save_file`, whose file only its owner can read."""
    path.write_bytes(safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in weights.items()}))


def fill(network: nn.Module, weights: Mapping[str, Tensor], origin: object) -> None:
    """Give a network all its weights. One that was built on the meta device takes no memory unless they fit."""
    own = network.state_dict()
    weights = {name: each.new_zeros((), device="cpu") for name, each in own.items() if _counts(name)} | dict(weights)
    problems = [
        *(f"{name} is missing" for name in own if name not in weights),
        *(f"{name!r:.100} is not expected" for name in weights if name not in own),
        *(f"{name} has another shape" for name in own if name in weights and weights[name].shape != own[name].shape),
    ]
    if problems:
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        raise InputError(f"the weights in {origin} are damaged, or for another network: {problems[0]}{more}")
    copies = {name: weights[name].to(each.dtype, copy=True).contiguous() for name, each in own.items()}
    network.load_state_dict(copies, assign=any(each.is_meta for each in own.values()))


def _counts(name: str) -> bool:
    """BatchNorm's count of steps, which published files often lack."""
    return name.endswith("num_batches_tracked")
