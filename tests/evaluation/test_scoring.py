import json
import os
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edge_pano.common.errors import InputError
from edge_pano.evaluation.metrics import Confusion
from edge_pano.evaluation.scoring import score
from edge_pano.media.images import write_image
from edge_pano.media.sources import open_rig_source, open_source
from edge_pano.storage.classes import Classes

CLASSES = Classes.named(["road", "car", "train"])
TRUTH, PREDICTED = np.uint8([[0, 0, 0, 1, 1, 255]]), np.uint8([[0, 0, 1, 1, 255, 2]])
ids = st.sampled_from([0, 1, 2, 253, 255])


@pytest.fixture
def images():
    for name in ("a", "night/b"):
        write_image(f"images/{name}.jpg", np.zeros((1, 6, 3), np.uint8))
        write_image(f"labels/{name}.png", TRUTH)
    return open_source("images")


@given(st.lists(st.tuples(ids, ids), min_size=2, max_size=40))
def test_iou_is_the_overlap_of_sets(pairs):
    confusion = Confusion(254)
    for part in np.array_split(np.uint8(pairs), 2):
        confusion.add(*part.T)
    counted = [pair for pair in pairs if pair[1] != 255]
    for label in (0, 1, 2, 253):
        predicted, truth = ({i for i, pair in enumerate(counted) if pair[side] == label} for side in (0, 1))
        union = len(predicted | truth)
        assert confusion.iou[label] == pytest.approx(len(predicted & truth) / union if union else np.nan, nan_ok=True)
        assert confusion.truth_share[label] == len(truth) / max(len(counted), 1)
        assert confusion.predicted_share[label] == len(predicted) / max(len(counted), 1)
    assert confusion.accuracy == sum(a == b for a, b in counted) / max(len(counted), 1)


def test_a_prediction_of_255_is_a_miss_unless_the_user_masks_it(images):
    scores = score(lambda _: PREDICTED, images, Path("labels"), CLASSES)
    assert scores.iou == pytest.approx({"road": 200 / 3, "car": 100 / 3})
    assert (scores.miou, scores.pixel_accuracy, scores.frames) == pytest.approx((50, 60, 2))
    masked = score(lambda _: PREDICTED, images, Path("labels"), CLASSES, ignore=np.array([[False, False, True]]))
    assert masked.iou["car"] == 50


def test_a_rig_is_scored_camera_by_camera(images):
    write_image("labels/front/a.png", TRUTH)
    write_image("labels/rear/a.png", TRUTH)
    rig = open_rig_source({"front": Path("images/a.jpg"), "rear": Path("images/a.jpg")})
    assert score(lambda _: {"front": PREDICTED, "rear": TRUTH}, rig, Path("labels"), CLASSES).pixel_accuracy == 80


@pytest.mark.parametrize(
    ("truth", "message"), [(None, r"a\.png is missing"), (TRUTH.T, r"a\.png is 1×6.*6×1"), (TRUTH * 0 + 255, "nothing")]
)
def test_unusable_labels_are_explained(images, truth, message):
    for path in list(Path("labels").rglob("*.png")):
        path.unlink() if truth is None else write_image(path, truth)
    with pytest.raises(InputError, match=message):
        score(lambda _: PREDICTED, images, Path("labels"), CLASSES)


def test_a_report_that_cannot_be_written_is_refused_before_the_work(images):
    Path("page.html").symlink_to("nowhere")
    with pytest.raises(InputError, match="already exists"):
        score(lambda _: pytest.fail("it began"), images, Path("labels"), CLASSES, report=Path("page.html"))


def as_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255] * 85 + [0] * 3)
    return image


@pytest.mark.parametrize(
    "encoded",
    [
        as_palette,
        lambda ids: Image.fromarray(np.uint8([*CLASSES.colours, *[(0, 0, 0)] * 253])[ids]),
        lambda ids: Image.fromarray(ids).convert("RGBA"),
        lambda ids: Image.fromarray(ids.astype(np.uint16)),
    ],
    ids=["palette", "colours", "grey as RGBA", "16 bits"],
)
def test_masks_score_the_same_however_they_were_saved(images, encoded):
    plain = score(lambda _: PREDICTED, images, Path("labels"), CLASSES)
    encoded(TRUTH).save("labels/a.png")
    assert score(lambda _: PREDICTED, images, Path("labels"), CLASSES) == plain


def test_pictures_and_masks_are_turned_by_their_own_exif():
    Path("labels").mkdir()
    exif, upright = Image.Exif(), np.uint8([[0, 1, 2], [0, 0, 1]]).repeat(8, 0).repeat(8, 1)
    exif[ExifTags.Base.Orientation], stored = 6, np.rot90(upright).copy()
    Image.fromarray(100 * stored).save("a.jpg", exif=exif)

    def accuracy(mask, **options):
        Image.fromarray(mask).save("labels/a.png", **options)
        scores = score(lambda frame: (frame.image[..., 0] + 50) // 100, open_source("a.jpg"), Path("labels"), CLASSES)
        return scores.pixel_accuracy

    assert accuracy(upright) == accuracy(stored, exif=exif) == 100
    with pytest.raises(InputError, match=r"a\.png is 16×24, but its picture is 24×16.*EXIF"):
        accuracy(stored)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_a_name_that_is_not_text_is_printed_with_escapes():
    name = os.fsdecode(b"caf\xe9\x1b")
    write_image(f"images/{name}.png", TRUTH)
    write_image(f"labels/{name}.png", TRUTH)
    scores = score(lambda _: TRUTH, open_source("images"), Path("labels"), CLASSES, report=Path(f"{name}.html"))
    assert json.loads(scores.model_dump_json())["worst"] == {r"caf\udce9\x1b": 100}


@pytest.mark.slow
def test_it_agrees_with_the_benchmarks_own_scorer(shared):
    script, random = shared / "bench/street.py", np.random.default_rng(0)
    subprocess.run([sys.executable, script, "make", "panorama", "set"], check=True)

    def segment(frame):
        labels = cv2.imread(f"set/labels/{frame.name}.png", cv2.IMREAD_GRAYSCALE)
        known = labels != 255
        labels[known] = [
            label if random.random() < 0.7 else random.choice([*range(11), 255]) for label in labels[known]
        ]
        write_image(f"predicted/{frame.name}.png", labels)
        return labels

    ours = score(segment, open_source("set/images"), Path("set/labels"), Classes.named(run_path(script)["CLASSES"]))
    theirs = json.loads(subprocess.check_output([sys.executable, script, "score", "panorama", "predicted"]))
    assert ours.iou == pytest.approx(theirs["iou"], abs=0.051)
    assert ours.miou == pytest.approx(theirs["miou"], abs=0.051)
