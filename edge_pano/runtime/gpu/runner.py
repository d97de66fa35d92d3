"""Frames through a loaded engine: one upload, one call and one download each."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt

from edge_pano.runtime.gpu.device import Device
from edge_pano.runtime.gpu.errors import GpuError, OutOfMemory, Rejected
from edge_pano.runtime.gpu.messages import messages

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: never wait for the default stream, where torch may be working

Shape = tuple[int, ...]


class _Slot:
    """Room for one frame in flight. Its copies have their own stream, so they overlap another slot's compute."""

    def allocate(self, frame_shape: Shape, labels_shape: Shape) -> None:
        self.frame = cuda.pagelocked_empty(frame_shape, np.uint8)
        self.labels = cuda.pagelocked_empty(labels_shape, np.uint8)
        self.gpu_frame = cuda.mem_alloc(self.frame.nbytes)
        self.gpu_labels = cuda.mem_alloc(self.labels.nbytes)
        self.copies = cuda.Stream(NON_BLOCKING)
        self.started = cuda.Event()
        self.uploaded = cuda.Event()
        self.computed = cuda.Event()
        self.downloaded = cuda.Event(cuda.event_flags.BLOCKING_SYNC)  # sleep, and leave the core to the decoder


class Runner:
    """Any thread may call it. CUDA's and TensorRT's objects are freed with their last reference, so they are kept in
    attributes only: a local variable would live on in a traceback, past `close`.
    """

    def __init__(self, device: Device, engine: bytes, frame_shape: Shape, labels_shape: Shape) -> None:
        self._device, self._shapes = device, {"frame": frame_shape, "labels": labels_shape}
        self._lock = threading.RLock()
        self._slots: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._closed = False
        self._runtime: trt.Runtime = None
        self._engine: trt.ICudaEngine = None
        self._execution: trt.IExecutionContext = None
        self._compute: cuda.Stream = None
        try:
            with self._on_gpu():
                self._load(engine)
                self._compute = cuda.Stream(NON_BLOCKING)
                self._idle += self._new_slot(), self._new_slot()
        except BaseException:
            self.close()
            raise

    def _load(self, engine: bytes) -> None:
        self._runtime = messages.start(trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            _fail("the engine does not load")
        for name, shape in self._shapes.items():
            found = tuple(self._engine.get_tensor_shape(name))
            if found != shape or self._engine.get_tensor_dtype(name) != trt.uint8:
                raise Rejected(f"the engine's '{name}' has shape {found}; expected uint8 of shape {shape}")
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            _fail("the engine does not start")

    def _new_slot(self) -> _Slot:
        self._slots.append(slot := _Slot())
        slot.allocate(*self._shapes.values())
        return slot

    @contextmanager
    def _on_gpu(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise GpuError("the engine is closed")
            with self._device.current():
                yield

    @contextmanager
    def _borrowed_slot(self) -> Iterator[_Slot]:
        with self._on_gpu():
            slot = self._idle.pop() if self._idle else self._new_slot()  # more only for callers that overlap
        try:
            yield slot
        finally:
            self._idle.append(slot)

    def _submit(self, slot: _Slot, canvas: np.ndarray) -> None:
        if canvas.shape != self._shapes["frame"] or canvas.dtype != np.uint8:
            raise ValueError(f"got {canvas.dtype} of shape {canvas.shape}; expected uint8 of {self._shapes['frame']}")
        with self._on_gpu():
            slot.copies.synchronize()  # its last frame may have been abandoned in flight
            np.copyto(slot.frame, canvas)
            slot.started.record(slot.copies)
            cuda.memcpy_htod_async(slot.gpu_frame, slot.frame, slot.copies)
            slot.uploaded.record(slot.copies)
            self._compute.wait_for_event(slot.uploaded)
            if not (
                self._execution.set_tensor_address("frame", int(slot.gpu_frame))
                and self._execution.set_tensor_address("labels", int(slot.gpu_labels))
                and self._execution.execute_async_v3(self._compute.handle)
            ):
                _fail("the engine failed on a frame")
            slot.computed.record(self._compute)
            slot.copies.wait_for_event(slot.computed)
            cuda.memcpy_dtoh_async(slot.labels, slot.gpu_labels, slot.copies)
            slot.downloaded.record(slot.copies)

    def _collect(self, slot: _Slot) -> np.ndarray:
        with self._on_gpu():
            slot.downloaded.synchronize()
            return slot.labels.copy()  # the caller's to keep

    def segment(self, canvas: np.ndarray) -> np.ndarray:
        with self._borrowed_slot() as slot:
            self._submit(slot, canvas)
            return self._collect(slot)

    def stream(self, canvases: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Each canvas is read and uploaded while the one before it is computed."""
        with self._borrowed_slot() as free, self._borrowed_slot() as busy:
            source, in_flight = iter(canvases), False
            while True:
                try:
                    self._submit(free, next(source))
                except Exception as error:
                    if in_flight:  # also when the source breaks: the frames before that are good
                        yield self._collect(busy)
                    if isinstance(error, StopIteration):
                        return
                    raise
                if in_flight:
                    yield self._collect(busy)
                free, busy, in_flight = busy, free, True

    def stage_ms(self, canvas: np.ndarray) -> dict[str, float]:
        """One frame's time in each stage, by the GPU's own clock."""
        with self._borrowed_slot() as slot, self._on_gpu():
            self._submit(slot, canvas)
            self._collect(slot)
            return {
                "upload": slot.uploaded.time_since(slot.started),
                "compute": slot.computed.time_since(slot.uploaded),
                "download": slot.downloaded.time_since(slot.computed),
            }

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            with self._on_gpu():
                self._closed = True
                try:
                    cuda.Context.synchronize()
                except cuda.Error:
                    pass  # a fault is sticky, and whoever waited for that frame has been told
                finally:
                    for slot in self._slots:
                        vars(slot).clear()
                    self._execution = self._engine = self._runtime = self._compute = None  # in this order


def _fail(what: str) -> NoReturn:
    shortage = messages.shortage()
    raise OutOfMemory.to_run(shortage) if shortage else Rejected(f"{what}: {messages.reason()}")
