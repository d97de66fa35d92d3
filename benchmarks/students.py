"""Accuracy against speed for edge students, beside the full-size model and the hand-made pipelines.

    python benchmarks/students.py BENCHMARK CAMERA SET FULL NAME=BUNDLE... [--plot students.png]

BENCHMARK is the folder with bench/ and data/, and SET is what its street.py made. FULL is the bundle of the full-size
adapted model, whose labels the boundaries are compared with. Labels are kept beside SET, so a second run only times.
Give it a quiet machine. The plot needs matplotlib.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import edge_pano
from edge_pano.evaluation.metrics import Boundaries
from edge_pano.media.masks import read_labels

SMALL_CLASSES = ("pole", "traffic sign", "fence", "person", "rider")


def printed(*command):
    return subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(bench, camera, folder, bundles):
    """Rows by name. The first bundle is the full-size one."""
    kept = {name: folder / "labels" / name for name in ("hand-made", *bundles)}
    for name, labels in kept.items():
        if labels.exists():
            continue
        if name in bundles:
            printed("-m", "edge_pano", "run", bundles[name], folder / "images", "--backend", "cpu", "--labels", labels)
        else:
            printed(bench / "baseline.py", camera, folder / "images", labels)
    speed = json.loads(printed(bench / "speed.py", camera, folder, *bundles.values()).splitlines()[-1])
    best = {kind: min(ms for name, ms in speed["ms"].items() if name.endswith(f" {kind}")) for kind in ("fp32", "int8")}
    with edge_pano.Engine(bundles["full size"], backend="cpu") as engine:
        classes = engine.classes

    def row(name, ms):
        score, boundaries = (
            json.loads(printed(bench / "street.py", "score", camera, kept[name])),
            Boundaries(),
        )
        for full in kept["full size"].glob("*.png"):
            boundaries.add(read_labels(kept[name] / full.name, classes), read_labels(full, classes))
        small = sum(score["iou"][each] for each in SMALL_CLASSES) / len(SMALL_CLASSES)
        times = {f"times {kind}": best[kind] / ms for kind in best}
        return {"ms": ms, **times, "mIoU": score["miou"], "small": small, "boundary": 100 * boundaries.miou}

    rows = {"hand-made FP32": row("hand-made", best["fp32"])}
    # The hand-made INT8 graph is good for timing only, so it is given the accuracy of FP32.
    rows["hand-made INT8"] = rows["hand-made FP32"] | {
        "ms": best["int8"],
        "times fp32": best["fp32"] / best["int8"],
        "times int8": 1,
    }
    return rows | {name: row(name, speed["ms"][bundle]) for name, bundle in bundles.items()}


def plot(rows, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for name, row in rows.items():
        place = row["times fp32"], row["mIoU"]
        axes.errorbar(*place, yerr=2, fmt="o", color="grey" if name.startswith("hand") else "tab:blue", elinewidth=0.6)
        axes.annotate(name, place, xytext=(6, 4), textcoords="offset points")
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 2, 4, 8, 12, 20, 32], [f"{tick}×" for tick in ticks])
    axes.set(xlabel="Frame rate, against the best hand-made FP32 pipeline", ylabel="mIoU, uncertain by about 2")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, kind in ("benchmark", Path), ("camera", str), ("set", Path), ("full", str):
        parser.add_argument(name, type=kind)
    parser.add_argument("students", nargs="+")
    parser.add_argument("--plot")
    options = parser.parse_args()
    bundles = {"full size": options.full} | dict(each.split("=", 1) for each in options.students)
    rows = measure(options.benchmark / "bench", options.camera, options.set, bundles)
    for name, row in rows.items():
        print(f"{name:16}", ", ".join(f"{key} {value:.2f}" for key, value in row.items()))
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
