"""Labels and overlays out, written off the caller's thread. Nothing that exists is overwritten."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from edge_pano.common.errors import EdgePanoError, InputError
from edge_pano.media.encoding import VideoEncoder
from edge_pano.media.frame import Frame
from edge_pano.media.images import write_image
from edge_pano.media.overlay import draw_overlay
from edge_pano.media.prefetch import Backlog
from edge_pano.storage.classes import Colour
from edge_pano.storage.files import require_unused

W = TypeVar("W", bound="Writer")
_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")


def require_writable(path: Path) -> None:
    """Before any work: the path is unused, and can be made."""
    require_unused(path)
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {path}: {nearest} is not a folder that you can write to")


class Writer:
    """Leaving the block finishes what was handed over, also after an error, so that no result is lost."""

    def __init__(self, path: str | Path) -> None:
        self.path, self._backlog = Path(path), Backlog()
        require_writable(self.path)

    def __enter__(self: W) -> W:
        return self

    def __exit__(self, *_: object) -> None:
        with self._explained():
            self._backlog.finish()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EdgePanoError(f"cannot write {self.path}: {error.strerror}") from None


def label_path(folder: Path, frame: Frame, camera: str = "") -> Path:
    return folder / camera / f"{frame.name}.png"


def _write_new(path: Path, image: np.ndarray) -> None:
    require_unused(path)
    write_image(path, image)


class LabelWriter(Writer):
    """FOLDER/<frame>.png, or FOLDER/<camera>/<frame>.png for labels by camera."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        if self.path.suffix.lower() in (*VideoEncoder.SUFFIXES, *_PICTURE_SUFFIXES):
            raise InputError(f"--labels {path} names a file; expected a folder, for one PNG of each frame")

    def write(self, frame: Frame, labels: np.ndarray | Mapping[str, np.ndarray]) -> None:
        with self._explained():
            for camera, ids in (labels if isinstance(labels, Mapping) else {"": labels}).items():
                self._backlog.add(_write_new, label_path(self.path, frame, camera), ids.copy())


class OverlayWriter(Writer):
    """A video, or a picture of a single frame. With the footage's `count`, a wrong choice is refused at once."""

    def __init__(self, path: str | Path, count: int | None = None) -> None:
        super().__init__(path)
        suffix, known = self.path.suffix.lower(), (*VideoEncoder.SUFFIXES, *_PICTURE_SUFFIXES)
        if suffix not in known or self.path.is_dir():
            raise InputError(f"cannot write the overlay as {path}; expected a file that ends in {', '.join(known)}")
        self._video = VideoEncoder(self.path) if suffix in VideoEncoder.SUFFIXES else None
        self._written = 0
        self._require_room_for(count or 1)

    def _require_room_for(self, count: int) -> None:
        if count > 1 and not self._video:
            raise InputError(f"{self.path} can hold one frame, and the footage has more; write an .mp4 instead")

    def write(
        self, frame: Frame, picture: np.ndarray, labels: np.ndarray | None = None, colours: Sequence[Colour] = ()
    ) -> None:
        """Any `labels` are drawn over `picture`, which may be read later: hand over one that will not change."""
        self._written += 1
        self._require_room_for(self._written)
        with self._explained():
            if self._video:
                planes, is_own = self._video.planes(picture, labels, colours), picture is frame.image
                self._backlog.add(self._video.add, planes, frame.stamp_ns, frame.pixel_aspect if is_own else 1)
            else:
                self._backlog.add(
                    _write_new, self.path, picture if labels is None else draw_overlay(picture, labels, colours)
                )

    def __exit__(self, *details: object) -> None:
        try:
            super().__exit__(*details)
        finally:
            if self._video:
                with self._explained():
                    self._video.close()
