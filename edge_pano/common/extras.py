"""Whether an extra is installed, and how to add it. Its packages are read from edge-pano's own metadata."""

import shlex
import sys
from importlib import metadata
from typing import NoReturn

from packaging.requirements import Requirement
from packaging.version import Version

from edge_pano.common.errors import EdgePanoError


class MissingExtraError(EdgePanoError, ImportError):
    """Commands exit with 2."""

    def when_called(self, *_: object, **__: object) -> NoReturn:
        """Stands in for a function that cannot be imported."""
        raise self


def require_extra(extra: str, purpose: str) -> None:
    """Call it before any work. `purpose` starts the message, as in "--serve"."""
    if lacking := _lacking(extra):
        too_old = "".join(f" ({each.name} {_version(each)} is too old)" for each in lacking if _version(each))
        raise MissingExtraError(f"{purpose} needs the {extra} extra{too_old}; {how_to_add(extra)}")


def how_to_add(extra: str) -> str:
    """The second command holds after any kind of install. Neither asks an index for edge-pano, which is on none."""
    packages = [f"{each.name}{each.specifier}" for each in _lacking(extra) or _requirements(extra)]
    return (
        f"in edge-pano's folder: pip install '.[{extra}]'; "
        f"or anywhere: {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}"
    )


def _requirements(extra: str) -> list[Requirement]:
    """A checkout that was never installed has none."""
    found = next(iter(metadata.distributions(name="edge-pano")), None)
    stated = map(Requirement, (found and found.requires) or [])
    return [each for each in stated if f'extra == "{extra}"' in str(each.marker)]


def _lacking(extra: str) -> list[Requirement]:
    return [each for each in _requirements(extra) if (_version(each) or "0") not in each.specifier]


def _version(package: Requirement) -> str | None:
    """Without its suffix, since NVIDIA's torch 2.5 calls itself 2.5.0a0."""
    try:
        return Version(metadata.version(package.name)).base_version
    except metadata.PackageNotFoundError:
        return None
