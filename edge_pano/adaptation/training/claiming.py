"""Find the folder of a run, new or to be resumed, and hold it against other runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from edge_pano.common.errors import InputError
from edge_pano.storage.run import Run, RunManifest

LOCK = ".lock"


def _differences(stored: RunManifest, wanted: RunManifest) -> list[str]:
    changed = [key for key in stored.settings | wanted.settings if stored.settings.get(key) != wanted.settings.get(key)]
    return changed + [key for key in ("view", "rig", "inputs") if getattr(stored, key) != getattr(wanted, key)]


def _is_vacant(folder: Path) -> bool:
    """Empty, but for what a run that was killed as it began may have left."""
    if not folder.is_dir():
        return not folder.exists()
    return all(path.name == LOCK or path.name.startswith(".partial-") for path in folder.iterdir())


def default_folder(footage: Path, wanted: RunManifest) -> Path:
    """runs/NAME, runs/NAME-2, ...: the first that is free, or that holds this same run unfinished."""
    name = footage.resolve().stem
    runs = (Run(Path("runs", name if number == 1 else f"{name}-{number}")) for number in count(1))

    def resumable(run: Run) -> bool:
        if not (run.exists and run.work.exists()):
            return False
        stored = run.read()
        return stored.status == "unfinished" and not _differences(stored, wanted)

    return next(run.folder for run in runs if _is_vacant(run.folder) or resumable(run))


@contextmanager
def claimed(run: Run, wanted: RunManifest) -> Iterator[None]:
    """The system releases the lock however the process ends. A new run that meets bad input leaves nothing."""
    if not run.exists and not _is_vacant(run.folder):
        raise InputError(f"{run.folder} already exists and is not an unfinished run; choose another --out")
    run.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing {run.folder}; wait for it, or choose another --out") from None
    try:
        if new := not run.exists:
            run.write(wanted)
        elif (stored := run.read()).status != "unfinished":
            raise InputError(f"{run.folder} holds a finished run, and nothing is overwritten; choose another --out")
        elif changed := _differences(stored, wanted):
            raise InputError(
                f"{run.folder} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat its command on the same files to resume it, or choose another --out."
            )
        run.work.mkdir(exist_ok=True)
        try:
            yield
        except InputError:
            if new and not run.checkpoint.exists():
                shutil.rmtree(run.folder)
            raise
    finally:
        lock.release()
