"""How the time and the peak memory of `run` and `eval` grow from N frames to ten times as many.

    python benchmarks/scaling.py [N] [BUNDLE]

Frames and the network's view are small, so that whatever grows with the count is not hidden behind the network.
Start-up flatters the plain ratio, so the net one takes the time of a single frame off both sides.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edge_pano.media.encoding import VideoEncoder
from edge_pano.media.frame import SECOND_NS

ROOT = Path(__file__).resolve().parents[1]
SIZE = (512, 256)
VIEW = "--backend", "cpu", "--pixels-per-degree", "1"
JOBS = {  # eval is scored against the labels that the job before it wrote
    "run, video": ["run", "drive.mp4", "--labels", "video-labels", "--out", "video.mp4"],
    "run, folder": ["run", "frames", "--labels", "truth", "--out", "folder.mp4"],
    "eval": ["eval", "frames", "truth"],
}


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def write_footage(folder, count):
    """The project's rendered street, turning on the spot."""
    picture = cv2.imread(str(ROOT / "engines/street/reference-0.jpg"))
    picture, encoder = cv2.resize(picture, SIZE, interpolation=cv2.INTER_AREA), VideoEncoder(folder / "drive.mp4")
    (folder / "frames").mkdir(parents=True)
    for index in range(count):
        frame = np.roll(picture, 3 * index, 1)
        cv2.imwrite(str(folder / f"frames/{index}.jpg"), frame)
        encoder.add(encoder.planes(frame), index * SECOND_NS // 30)
    encoder.close()


def cost_of(folder, bundle, command, *arguments):
    began = time.perf_counter()
    line = [sys.executable, "-m", "edge_pano", command, bundle, *arguments, *VIEW]
    with tempfile.TemporaryFile("w+") as said:
        _, status, usage = os.wait4(subprocess.Popen(line, cwd=folder, stdout=said, stderr=said).pid, 0)
        if status:
            said.seek(0)
            sys.exit(said.read())
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 150
    bundle = Path(sys.argv[2]).absolute() if len(sys.argv) > 2 else ROOT / "engines/street"
    costs = {name: [] for name in JOBS}
    with tempfile.TemporaryDirectory() as scratch:
        for frames in 1, count, 10 * count:
            write_footage(folder := Path(scratch, "footage"), frames)
            for name, job in JOBS.items():
                costs[name].append(cost_of(folder, bundle, *job))
            shutil.rmtree(folder)
    print(f"| {count} and {10 * count} frames | Seconds | Ratio | Net ratio of CPU time | Peak MB | Ratio |")
    print("|---|---|---|---|---|---|")
    for name, (one, few, many) in costs.items():
        print(
            f"| {name} | {few.wall_s:.1f}, {many.wall_s:.1f} | {many.wall_s / few.wall_s:.1f} "
            f"| {(many.cpu_s - one.cpu_s) / (few.cpu_s - one.cpu_s):.1f} "
            f"| {few.peak_mb:.0f}, {many.peak_mb:.0f} | {many.peak_mb / few.peak_mb:.2f} |"
        )


if __name__ == "__main__":
    main()
