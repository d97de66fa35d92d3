"""What `torch.save` wrote, read without running any of it.

torch's own `weights_only` will not do. It refuses the objects that trainers pickle beside the weights, and a crafted
file gets past it before torch 2.10 (CVE-2025-32434, CVE-2026-24747), which JetPack 6 does not have.
"""

import io
import math
import mmap
import pickle
import pickletools
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_WEIGHTS_BYTES = 8 << 30
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # of the format before torch 1.6
DTYPES = {
    **{"Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16},
    **{"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8},
    **{"Byte": torch.uint8, "Bool": torch.bool},
}
# Pickle calls what it is told to with what it is told to, so a damaged one fails in any of these ways.
DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError),
)


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype


class _View(NamedTuple):
    """A tensor that is not read yet."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Imports nothing. Each class or function that a file names is a new stand-in, which keeps items and no more."""

    def __init__(self, file: Any, storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

        class Inert(dict):
            __hash__ = object.__hash__  # type: ignore[assignment]

            def ignore(self, *_: object, **__: object) -> None: ...

            __init__ = __call__ = __setstate__ = append = extend = add = ignore

        self.inert = Inert

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in DTYPES:
            return name.removesuffix("Storage")
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):  # one with attributes, such as an nn.Buffer
            return lambda rebuild, _kind, arguments, _attributes: rebuild(*arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return self._mapping
        return self.inert

    def _mapping(self, items: Any = ()) -> Any:
        """Python 2 wrote the items as an argument, and Python 3 sets them afterwards."""
        (mapping := self.inert()).update(items)
        return mapping

    def persistent_load(self, stated: Any) -> Any:
        if stated[0] != "storage" or stated[1] not in DTYPES:
            return self.inert
        return self.storages.setdefault(stated[2], _Storage(stated[2], DTYPES[stated[1]]))


class TorchFile:
    """Raises ValueError for a file that is damaged."""

    def __init__(self, path: Path) -> None:
        self._storages: dict[str, _Storage] = {}
        with path.open("rb") as file:
            self._file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            self.content, self._read = self._open_archive(path) if self._file[:2] == b"PK" else self._open_legacy()
        except DAMAGE as error:
            raise ValueError(f"{error!s:.200}") from None

    def tensors(self, state: dict[Any, Any]) -> dict[str, Tensor]:
        """Those among the values of a part of `content`."""
        views = {name: view for name, view in state.items() if isinstance(name, str) and isinstance(view, _View)}
        flat = cache(lambda storage: torch.frombuffer(bytearray(self._read(storage.key)), dtype=storage.dtype))
        try:
            _require_within_limit(sum(math.prod(map(abs, v.shape)) * v.storage.dtype.itemsize for v in views.values()))
            return {
                name: flat(storage).as_strided(shape, strides, offset) if all(shape) else torch.empty(shape)
                for name, (storage, offset, shape, strides) in views.items()
            }
        except DAMAGE as error:
            raise ValueError(f"{error!s:.200}") from None

    def _unpickle(self, file: Any) -> Any:
        """The dry run finds lengths and indices that the file cannot back, for which pickle would allocate."""
        start = file.tell()
        for opcode, argument, position in pickletools.genops(file):
            if opcode.name in ("PUT", "LONG_BINPUT") and argument > position:  # type: ignore[operator]
                raise ValueError("it refers to objects that it does not hold")
        file.seek(start)
        return _Unpickler(file, self._storages).load()

    def _open_archive(self, path: Path) -> tuple[Any, Callable[[str], bytes]]:
        archive = zipfile.ZipFile(path)
        _require_within_limit(sum(each.file_size for each in archive.infolist()))
        if any(each.file_size > len(self._file) * 4 for each in archive.infolist()):
            raise ValueError("it unpacks to far more than weights do")
        folder = archive.namelist()[0].partition("/")[0]
        content = self._unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        return content, lambda key: archive.read(f"{folder}/data/{key}")

    def _open_legacy(self) -> tuple[Any, Callable[[str], bytes]]:
        """Five pickles, and then each storage after its number of elements."""
        file = self._file
        if self._unpickle(file) != LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        _version, _machine, content, keys = (self._unpickle(file) for _ in range(4))
        spans, end = {}, file.tell()
        for key in keys:
            start = end + 8
            end = start + int.from_bytes(file[end:start], "little") * self._storages[key].dtype.itemsize
            spans[key] = slice(start, end)
        if end > len(file):
            raise ValueError("it is cut short")
        return content, lambda key: file[spans[key]]


def _require_within_limit(size: int) -> None:
    if size > MAX_WEIGHTS_BYTES:
        raise ValueError(f"they would take {size >> 30} GB, and the limit is {MAX_WEIGHTS_BYTES >> 30} GB")
