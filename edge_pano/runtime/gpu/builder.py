"""From a fused ONNX graph to a serialized TensorRT engine."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import tensorrt as trt
from rich.progress import Progress, TaskID

from edge_pano.common.console import progress_bar
from edge_pano.common.errors import InputError
from edge_pano.runtime.gpu.errors import WORKSPACE_VARIABLE, OutOfMemory, Rejected
from edge_pano.runtime.gpu.messages import messages
from edge_pano.storage.bundle import Precision

HAS_WEAK_TYPING = hasattr(trt.BuilderFlag, "FP16")  # TensorRT 11 dropped it


class Recipe(NamedTuple):
    precision: Precision
    weakly_typed: bool = False  # TensorRT chooses each layer's type, instead of taking the graph's

    def __str__(self) -> str:
        return self.precision.upper() + (" (weakly typed)" if self.weakly_typed else "")


def workspace_limit_mb(gpu_memory_mb: int) -> int:
    """TensorRT's own default is all of the memory, which on a Jetson is also the operating system's."""
    text = os.environ.get(WORKSPACE_VARIABLE, "").strip() or str(gpu_memory_mb // 4)
    if not text.isdecimal() or not 0 < int(text) <= gpu_memory_mb:
        raise InputError(f"{WORKSPACE_VARIABLE} is {text!r}; expected megabytes, from 1 to the GPU's {gpu_memory_mb}")
    return int(text)


def build_engine(graph: bytes, recipe: Recipe, workspace_mb: int, timings: bytes = b"") -> tuple[bytes, bytes]:
    """The engine, and the timing cache with what this build has added to it."""
    builder = messages.start(trt.Builder)
    strong = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(0 if recipe.weakly_typed else strong)
    parser = trt.OnnxParser(network, messages)  # it owns the weights, so it must outlive the build
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise Rejected(f"TensorRT cannot read the graph: {errors or messages.reason()}")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    if recipe.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # it has only FP16's digits
    elif recipe.weakly_typed:
        _allow_low_precision(network, config, recipe.precision)
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
        messages.clear()

    engine = _build_with_progress(builder, network, config)
    if engine is None:
        if wanted_mb := messages.wanted_workspace_mb():
            raise OutOfMemory.of_workspace(wanted_mb, workspace_mb)
        if shortage := messages.shortage():
            raise OutOfMemory.to_build(shortage, workspace_mb)
        raise Rejected(f"the build failed with {workspace_mb} MB for {WORKSPACE_VARIABLE}: {messages.reason()}")
    learnt = None if cache is None else cache.serialize()
    return bytes(engine), b"" if learnt is None else bytes(learnt)


def _allow_low_precision(network: trt.INetworkDefinition, config: trt.IBuilderConfig, precision: str) -> None:
    """Anywhere but in sampling and its grids: an FP16 grid is pixels off on a 4K frame."""
    config.set_flag(trt.BuilderFlag.FP16)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for layer in sampling_layers(network):
        layer.precision = trt.float32
        layer.set_output_type(0, trt.float32)


def sampling_layers(network: trt.INetworkDefinition) -> Iterator[trt.ILayer]:
    """The layers that sample, and those that make their grids."""
    grids = set()
    for index in reversed(range(network.num_layers)):  # the parser adds a layer after those that feed it
        layer = network.get_layer(index)
        if layer.type == trt.LayerType.GRID_SAMPLE:
            grids.add(layer.get_input(1).name)
            yield layer
        elif layer.num_outputs and layer.get_output(0).name in grids and layer.get_output(0).dtype == trt.float32:
            grids.update(tensor.name for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None)
            yield layer


def _build_with_progress(
    builder: trt.Builder, network: trt.INetworkDefinition, config: trt.IBuilderConfig
) -> "trt.IHostMemory | None":
    with progress_bar() as bar, ThreadPoolExecutor(1) as thread:
        config.progress_monitor = monitor = _Monitor(bar)
        if threading.current_thread() is not threading.main_thread():
            return builder.build_serialized_network(network, config)
        try:  # in the main thread, Ctrl-C would be raised in a callback, and the bindings swallow that
            return thread.submit(builder.build_serialized_network, network, config).result()
        finally:
            monitor.wanted = False


class _Monitor(trt.IProgressMonitor):  # type: ignore[misc]
    def __init__(self, bar: Progress) -> None:
        trt.IProgressMonitor.__init__(self)
        self.wanted = True
        self._bar = bar
        self._tasks: dict[str, TaskID] = {}

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        self._tasks[phase_name] = self._bar.add_task(phase_name, total=num_steps)

    def step_complete(self, phase_name: str, step: int) -> bool:
        if phase_name in self._tasks:
            self._bar.update(self._tasks[phase_name], completed=step + 1)
        return self.wanted

    def phase_finish(self, phase_name: str) -> None:
        if phase_name in self._tasks:
            self._bar.remove_task(self._tasks.pop(phase_name))
