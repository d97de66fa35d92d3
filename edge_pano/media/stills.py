"""An image file as footage."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from edge_pano.media.frame import Frame, Reader
from edge_pano.media.images import read_tagged_image
from edge_pano.media.source import Frames, Source
from edge_pano.media.track import STREAMING_THREADS


class Still(Source):
    SUFFIXES = (".jpg", ".jpeg", ".insp", ".png", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm")

    def __init__(self, path: Path, name: str) -> None:
        self.files, self.name, self.count = [path], name, 1

    def read(self) -> Frame:
        image, crop = read_tagged_image(self.files[0])
        return Frame(self.name, image, crop=crop, unstitched=self.files[0].suffix.lower() == ".insp")

    def frames(self) -> Frames:
        yield self.read()

    def sample(self, n: int) -> list[Reader]:
        return [self.read] if n > 0 else []


def read_ahead(parts: Iterable[Source], threads: int = STREAMING_THREADS) -> Generator[Frames, None, None]:
    """Each part's frames, in order. Stills are decoded several at a time; an error waits for its turn."""

    def awaited(frame: Future[Frame]) -> Frames:
        yield frame.result()

    started: deque[Frames] = deque()
    with ThreadPoolExecutor(threads, "stills") as pool:
        for part in parts:
            started.append(awaited(pool.submit(part.read)) if isinstance(part, Still) else part.frames())
            if len(started) == threads:
                yield started.popleft()
        yield from started
