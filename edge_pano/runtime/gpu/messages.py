"""TensorRT reports a failure as None or False, and logs the reason. This keeps the reason."""

import math
import re
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import tensorrt as trt

from edge_pano.common.console import log
from edge_pano.runtime.gpu.errors import GpuError

T = TypeVar("T")
_NO_MEMORY = re.compile(
    r"out ?of ?memory|insuff?icient memory|memory is insufficient|allocator error|bad_alloc", re.IGNORECASE
)
_OVER_BUDGET = re.compile(r"Exceeded mem budget of \d+\. Need (\d+)")  # only ever logged as verbose
_NO_KERNEL, _SKIPPED = "Could not find any implementation", "Skipping tactic"


class Messages(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._last: deque[str] = deque(maxlen=5)

    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING) or _OVER_BUDGET.search(msg):
            log.debug("TensorRT: %s", msg)
            self._last.append(" ".join(msg.split()))

    def start(self, kind: Callable[["Messages"], T]) -> T:
        """A builder or a runtime, with earlier messages forgotten."""
        self.clear()
        try:
            return kind(self)
        except TypeError:  # how the bindings say that it found no CUDA that it can use
            raise GpuError(f"TensorRT does not start ({self.reason()})") from None

    def clear(self) -> None:
        self._last.clear()

    def _decisive(self) -> list[str]:
        """Sound builds skip tactics too, and often for memory. Only the last counts, and only if it left none."""
        lines = list(self._last)
        skipped = [index for index, line in enumerate(lines) if _SKIPPED in line]
        if not skipped:
            return lines
        return lines[skipped[-1] :] if any(_NO_KERNEL in line for line in lines) else lines[skipped[-1] + 1 :]

    def reason(self) -> str:
        return "; ".join(f"{line:.300}" for line in dict.fromkeys(self._decisive()[-3:])) or "TensorRT gave no reason"

    def shortage(self) -> str | None:
        """The message that says memory ran out."""
        return next(filter(_NO_MEMORY.search, self._decisive()), None)

    def wanted_workspace_mb(self) -> int | None:
        """Set if that shortage was of workspace, which holds all the tensors of the layers that TensorRT has fused."""
        needs = _OVER_BUDGET.findall(" ".join(self._last))
        return math.ceil(int(needs[-1]) / 2**20) if needs and self.shortage() else None


messages = Messages()  # TensorRT keeps the first logger that a process gives it, and ignores later ones
