"""ResNets that timm published, read without timm, as transformers' own ResNet."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from edge_pano.common.errors import InputError
from edge_pano.models.errors import refusing
from edge_pano.models.pretrained import read_all_weights, read_config
from edge_pano.models.segmenter import IMAGENET_MEAN, IMAGENET_STD

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
_RENAMINGS = (
    (r"^conv1\.", "embedder.embedder.convolution."),
    (r"^bn1\.", "embedder.embedder.normalization."),
    (r"^layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers."),
    (r"\.conv(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.normalization."),
    (r"\.downsample\.0\.", ".shortcut.convolution."),
    (r"\.downsample\.1\.", ".shortcut.normalization."),
)


class Backbone(NamedTuple):
    config: Any  # a transformers.ResNetConfig
    weights: dict[str, Tensor]  # for ResNetBackbone or ResNetModel
    preprocessor: dict[str, Any]  # image_mean and image_std


def read_timm_resnet(name: str | Path = DEFAULT_BACKBONE) -> Backbone:
    """From a hub id, or a folder with timm's config.json and model.safetensors."""
    stated = read_config(name)
    # Some variants, such as the anti-aliased ones, have the same weights' names and compute something else.
    if not re.fullmatch(r"resnet\d+", architecture := str(stated.get("architecture"))):
        raise InputError(f"'{name}' is a {architecture}; of timm's models, expected a plain resnet18, 34, 50 or 101")
    with refusing(f"cannot load '{name}' as a {architecture}"):
        tensors = read_all_weights(name)
        weights = {_renamed(key): tensor for key, tensor in tensors.items() if not key.startswith("fc.")}
        config = _config_of(tensors)
        with torch.device("meta"):
            transformers.ResNetModel(config).load_state_dict(weights, assign=True)
    normalisation = stated.get("pretrained_cfg", {})
    usual = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    return Backbone(config, weights, {f"image_{key}": normalisation.get(key) or usual[key] for key in usual})


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMINGS:
        key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key


def _config_of(tensors: dict[str, Tensor]) -> Any:
    last = "conv3" if "layer1.0.conv3.weight" in tensors else "conv2"
    stages = range(1, 5)
    return transformers.ResNetConfig(
        embedding_size=len(tensors["conv1.weight"]),
        hidden_sizes=[len(tensors[f"layer{stage}.0.{last}.weight"]) for stage in stages],
        depths=[len({key.split(".")[1] for key in tensors if key.startswith(f"layer{stage}.")}) for stage in stages],
        layer_type="bottleneck" if last == "conv3" else "basic",
    )
