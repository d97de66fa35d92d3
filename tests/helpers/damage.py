"""Runs and bundles to damage, and edits made with such care that every checksum fits."""

import json
import shutil
from pathlib import Path

from edge_pano.storage.manifest import CHECKSUM, Digest, checksum

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"


def manifest_of(folder):
    return next(path for name in ("bundle.json", "run.json") if (path := Path(folder, name)).exists())


def write_sealed(path, data):
    content = {key: value for key, value in data.items() if key != CHECKSUM}
    path.write_text(json.dumps(content | {CHECKSUM: checksum(content)}))


def reseal(folder, **changes):
    """Makes the manifest fit the files as they are now, and replaces the values of its keys with `changes`."""
    data = json.loads((path := manifest_of(folder)).read_bytes())
    present = (name for name in data.get("files", ()) if Path(folder, name).is_file())
    write_sealed(path, data | {"files": {name: dict(Digest.of(Path(folder, name))) for name in present}} | changes)
    return folder


def copy_of(kind, to=None):
    """A "run" or a "bundle" of the first released format, to change at will."""
    return Path(shutil.copytree(RELEASED / kind, to or kind))
