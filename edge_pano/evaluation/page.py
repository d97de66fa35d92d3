"""`eval --report`: one self-contained page of the scores and the worst frames. It needs only the base install."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import cv2
import numpy as np

from edge_pano.common.values import IGNORE
from edge_pano.evaluation.scores import Scores
from edge_pano.media.overlay import draw_overlay
from edge_pano.storage.classes import Classes

PICTURE_SIDE = 1000
WRONG_COLOUR = (255, 0, 60)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
  :root { color-scheme: light dark; }
  body { font: 15px/1.5 system-ui, sans-serif; max-width: 1400px; margin: 2rem auto; padding: 0 1rem; }
  h1, h3 { overflow-wrap: anywhere; } h3 { margin: 1.2rem 0 .3rem; } small, figcaption { opacity: .7; }
  .row { display: flex; flex-wrap: wrap; gap: 0 3rem; } .wide { overflow-x: auto; }
  .frame { display: grid; gap: .6rem; grid-template-columns: repeat(auto-fit, minmax(min(100%, var(--least)), 1fr)); }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: .15rem .5rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap; }
  th { text-align: left; font-weight: normal; } thead th { writing-mode: sideways-lr; }
  i { display: inline-block; width: .8em; height: .8em; border-radius: 2px; margin-right: .4em; }
  figure { margin: 0; } img { width: 100%; display: block; border-radius: 4px; }
</style>
"""


class Shown(NamedTuple):
    picture: np.ndarray
    predicted: np.ndarray
    truth: np.ndarray

    def shrunk(self) -> "Shown":
        height, width = self.truth.shape
        scale = min(1, PICTURE_SIDE / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        ways = cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_NEAREST_EXACT
        return Shown(*(cv2.resize(each, size, interpolation=way) for each, way in zip(self, ways, strict=True)))


def render_page(title: str, scores: Scores, classes: Classes, worst: Sequence[Shown]) -> str:
    """`worst` are the frames of `scores.worst`."""
    colours = dict(zip(classes.names, classes.colours, strict=True))
    swatches = {name: f'<i style="background: rgb{colours[name]}"></i>' for name in scores.iou}
    headline = " · ".join(f"{name} <b>{percent:.1f}</b>" for name, percent in scores.headline.items())
    tables = [_bars("IoU", scores.iou, swatches), *(_bars(name, zones, {}) for name, zones in scores.zones.items())]
    frames = (_frame(*each, shown, classes) for each, shown in zip(scores.worst.items(), worst, strict=True))
    return (
        f"{_HEAD}<title>{escape(title)} · edge-pano</title><h1>{escape(title)}</h1>"
        f'<p>{headline} · {scores.frames} frames</p><div class="row">{"".join(tables)}</div>'
        f"<h2>Confusion</h2><small>Percent of each true class (rows) by predicted class (columns).</small>"
        f'<div class="wide">{_matrix(scores)}</div><h2>The worst frames</h2>{"".join(frames)}\n'
    )


def _bars(title: str, percents: Mapping[str, float], swatches: Mapping[str, str]) -> str:
    rows = (
        f'<tr><th>{swatches.get(name, "")}{escape(name)}<td>{percent:.1f}<td><progress max="100" value="{percent:.0f}">'
        "</progress>"
        for name, percent in percents.items()
    )
    return f"<div><h2>{title}</h2><table>{''.join(rows)}</table></div>"


def _matrix(scores: Scores) -> str:
    lines = ["<thead><tr><td>" + "".join(f"<th>{escape(name)}" for name in (*scores.iou, "no class")) + "<tbody>"]
    for place, (name, row) in enumerate(scores.confusion_percent.items()):
        lines.append(f"<tr><th>{escape(name)}")
        for column, percent in enumerate(row):
            tint = f"{'31 146 84' if column == place else '214 69 61'} / {7 * percent**0.5:.0f}%"
            lines.append(f'<td style="background: rgb({tint})">{percent:.0f}' if percent >= 0.5 else "<td>")
    return f"<table>{''.join(lines)}</table>"


def _frame(name: str, accuracy: float, shown: Shown, classes: Classes) -> str:
    picture, predicted, truth = shown
    wrong = np.where((predicted != truth) & (truth != IGNORE), np.uint8(0), np.uint8(IGNORE))
    views = {
        "True": draw_overlay(picture, truth, classes.colours),
        "Predicted": draw_overlay(picture, predicted, classes.colours),
        "Wrong pixels": draw_overlay(picture, wrong, [WRONG_COLOUR], 0.7),
    }
    figures = (
        f'<figure><img alt="{caption}" src="{embedded(view)}"><figcaption>{caption}</figcaption></figure>'
        for caption, view in views.items()
    )
    least_px = round(220 * truth.shape[1] / truth.shape[0])  # strips go one below the other
    return (
        f"<h3>{escape(name)} <small>pixel accuracy {accuracy:.1f}</small></h3>"
        f'<div class="frame" style="--least: {least_px}px">{"".join(figures)}</div>'
    )


def embedded(picture: np.ndarray) -> str:
    """As an address that holds the picture itself."""
    jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
