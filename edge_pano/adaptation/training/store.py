"""Arrays on disk, one for each frame, so that memory does not grow with the footage."""

import hashlib
import io
from pathlib import Path

import numpy as np

from edge_pano.storage.files import write_atomically


class ArrayStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def sub(self, kind: str, *recipe: object) -> "ArrayStore":
        """A store for something derived from this one. Runs share it only if `recipe` is the same."""
        return ArrayStore(self.folder / f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}")

    def _path(self, key: int | str) -> Path:
        return self.folder / f"{key}.npy"

    def __contains__(self, key: int | str) -> bool:
        return self._path(key).exists()

    def __getitem__(self, key: int | str) -> np.ndarray:
        """Mapped, not read: a crop touches only its own rows."""
        return np.asarray(np.load(self._path(key), mmap_mode="c"))

    def __setitem__(self, key: int | str, array: np.ndarray) -> None:
        buffer = io.BytesIO()  # numpy hides the reason for a failed write to a file
        np.save(buffer, np.ascontiguousarray(array))
        write_atomically(self._path(key), buffer.getvalue())
