"""Errors from libraries that are handed a stranger's model."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_pano.common.errors import EdgePanoError, InputError
from edge_pano.common.values import printable


@contextmanager
def refusing(subject: str) -> Iterator[None]:
    """transformers, protobuf, onnx and ONNX Runtime fail where they first use a bad value, each in its own kinds."""
    try:
        yield
    except EdgePanoError:
        raise
    except Exception as error:
        reason = repr(error) if isinstance(error, LookupError) else " ".join(str(error).split())
        raise InputError(f"{subject}: {printable(reason):.400}") from error
