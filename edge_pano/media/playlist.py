"""Several files, one after another."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import accumulate
from pathlib import Path

from edge_pano.common.errors import InputError
from edge_pano.media.frame import Frame, Reader
from edge_pano.media.source import Damage, Frames, Source, spread
from edge_pano.media.stills import read_ahead


class Playlist(Source):
    def __init__(self, parts: list[Source]) -> None:
        self.parts, self.files = parts, [file for part in parts for file in part.files]
        self.count = self.length if all(part.count for part in parts) else None

    @property
    def length(self) -> int:
        return sum(part.length for part in self.parts)

    def frames(self, checked: Callable[[Frames, Path], Frames] = lambda frames, _: frames) -> Frames:
        """Each file's frames pass through `checked`. One that it refuses counts as damaged, and the others go on."""
        damage = Damage()
        with closing(read_ahead(self.parts)) as opened:
            for part, frames in zip(self.parts, opened, strict=True):
                with closing(frames):
                    yield from damage.survive(checked(frames, part.files[0]))
        damage.report()

    def sample(self, n: int) -> list[Reader]:
        ends = list(accumulate(part.length for part in self.parts))
        shares = Counter(bisect_right(ends, index) for index in spread(ends[-1], n))
        return [reader for index, share in shares.items() for reader in self.parts[index].sample(share)]


class Unreadable(Source):
    """Holds the place of a file that did not open, so that the files after it are still delivered."""

    def __init__(self, path: Path, error: InputError) -> None:
        self.files, self.count, self.error = [path], None, error

    def read(self) -> Frame:
        raise self.error

    def frames(self) -> Frames:
        yield self.read()

    def sample(self, n: int) -> list[Reader]:
        return [self.read]
