import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge_pano import load_camera
from edge_pano.cameras.fitting import fit_camera
from edge_pano.cameras.preview import HORIZON_BGR, SEAM_BGR
from edge_pano.geometry.angles import rotation
from tests.cameras.frames import dual_fisheye, fisheye, panorama, rear_turn, written

EXAMPLES = Path(__file__).parents[2] / "calibration"


def angle_between_deg(one, other):
    return np.degrees(np.linalg.norm(cv2.Rodrigues(one.T @ other)[0]))


def mismatch(printed):
    return float(re.search(r"Mismatch in the overlap: ([\d.]+)°", printed.out)[1])


def test_show(cli):
    printed = cli("camera", "show", EXAMPLES / "fisheye.yaml").out
    assert all(part in printed for part in ["kannala-brandt, 1280×960", "190° across", "pitch -20.0°", "height 0.650"])
    rig = json.loads(cli("camera", "show", EXAMPLES / "dual_fisheye.yaml", "--json").out)
    rear = rig["cameras"][1]
    assert (rear["size"], rear["fov_deg"]) == ([1440, 1440], {"horizontal": 195, "vertical": 195})
    assert (rear["yaw_deg"], rear["pitch_deg"], rear["roll_deg"]) == (-179.6, 0.6, -0.9)


@pytest.mark.parametrize("name", ["dual_fisheye.yaml#rear", "opencv_fisheye.yaml"])
def test_a_lens_that_is_shown_can_be_pasted_into_a_file(cli, name):
    (shown,) = json.loads(cli("camera", "show", EXAMPLES / name, "--json").out)["cameras"]
    Path("copy.json").write_text(json.dumps({"lens": shown["lens"]}))
    assert load_camera("copy.json") == load_camera(EXAMPLES / name)


def test_show_names(cli):
    assert "any size\n  field of view: 190° across" in cli("camera", "show", "fisheye:190").out
    assert "360° across, 90° from" in cli("camera", "show", "equirect", "--size", "400x100").out
    assert "field of view" not in cli("camera", "show", "raw").out
    assert "expected WxH" in cli("camera", "show", "raw", "--size", "400", code=2).err


def test_preview_takes_the_frame_from_a_camera_file_or_asks_for_it(cli):
    written("a.png", np.full((64, 128, 3), 90, np.uint8))
    Path("roof.yaml").write_text("{calibration: equirect, size: [128, 64], source: a.png}")
    cli("camera", "preview", "roof.yaml", "--pixels-per-degree=0.5")
    assert np.median(cv2.imread("preview.png")) == 90
    for camera in "equirect", EXAMPLES / "opencv_fisheye.yaml":
        assert "no FRAME" in cli("camera", "preview", camera, code=2).err
    assert "is the footage, not the camera" in cli("camera", "preview", "a.png", "roof.yaml", code=2).err
    assert "not a folder that you can write to" in cli("camera", "fit", "a.png", "--out", "a.png/b.yaml", code=2).err


def test_preview_draws_a_level_scene_and_overwrites_nothing(cli):
    scene = np.full((256, 512, 3), 90, np.uint8)
    scene[:128] = 220
    path = written("a.png", fisheye(scene, (300, 300), 190, rotation(0, -25, 10)))
    arguments = "camera", "preview", "fisheye:190", path, "--pitch=-25", "--roll=10", "--pixels-per-degree=2"
    cli(*arguments)
    picture = cv2.imread("preview.png")
    for column in picture[:, picture.shape[1] // 4 : -picture.shape[1] // 4 : 20].swapaxes(0, 1):
        line = np.flatnonzero((column == HORIZON_BGR).all(-1))
        assert len(line) == 2 and (column[line[0] - 2, 0], column[line[1] + 2, 0]) == (220, 90)
    assert not (picture[:300, 60:-60] == SEAM_BGR).all(-1).any()
    assert "preview-2.png" in cli(*arguments).out
    assert "already exists" in cli(*arguments, "--out", "preview.png", code=2).err


def test_a_turned_rear_lens_is_reported_and_then_fitted(cli):
    path = written("a.png", dual_fisheye(panorama(), error_deg=(0, 0, 2)))
    before = cli("camera", "preview", "dual-fisheye:195", path, "--pixels-per-degree=1")
    assert mismatch(before) == pytest.approx(2, abs=0.2) and before.err.count("camera fit") == 1
    assert (cv2.imread("preview.png") == SEAM_BGR).all(-1).any()
    assert "(measured)" in cli("camera", "fit", path).out
    after = cli("camera", "preview", "camera.yaml", path, "--pixels-per-degree=1", "--layout=panorama", "--out=b.png")
    assert mismatch(after) < 0.15 and not after.err
    seams = np.flatnonzero((cv2.imread("b.png")[60] == SEAM_BGR).all(-1))
    np.testing.assert_allclose(seams, [87, 88, 263, 264], atol=2)  # at ±90°


@pytest.mark.parametrize(
    ("fov_deg", "error_deg", "join", "radius"),
    [
        (195, (0, 0, 0), np.hstack, None),
        (195, (2, 0, 0), np.hstack, None),
        (195, (0, 2, 0), np.vstack, None),
        (195, (-1.15, 1.15, -1.15), np.hstack, None),
        (187, (0, 0, 182), np.hstack, 235),
        (220, (0, 0, -91), np.hstack, 262),
    ],
)
def test_fit_recovers_the_field_of_view_and_the_rear_lens(fov_deg, error_deg, join, radius):
    fit = fit_camera([dual_fisheye(panorama(seed), 500, fov_deg, error_deg, join, radius) for seed in (0, 1)])
    rear = fit.entries["rear"]
    assert fit.fov_deg == pytest.approx(fov_deg, abs=1)
    assert angle_between_deg(rotation(rear.yaw_deg, rear.pitch_deg, rear.roll_deg), rear_turn(error_deg)) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("error_deg", [(0, 0, 0), (2, 0, 0), (0, 2, 0), (0, 0, 2)])
def test_fit_on_real_streets(shared, error_deg):
    scenes = [cv2.imread(str(path)) for path in sorted((shared / "data/panoramas").glob("*.jpg"))[::20]]
    fit = fit_camera([dual_fisheye(scene, 960, 195, error_deg) for scene in scenes])
    rear = fit.entries["rear"]
    assert fit.fov_deg == pytest.approx(195, abs=1)
    assert angle_between_deg(rotation(rear.yaw_deg, rear.pitch_deg, rear.roll_deg), rear_turn(error_deg)) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dual_fisheye_gear360.MP4", "dual_fisheye_street.jpg"])
def test_fit_on_real_cameras(shared, cli, name):
    path = shared / "data/clips" / name
    cli("camera", "fit", path)
    before, after = (
        cli("camera", "preview", camera, path, "--pixels-per-degree=1")
        for camera in ("dual-fisheye:195", "camera.yaml")
    )
    assert mismatch(before) > 1.5 and mismatch(after) < 0.6


def test_fit_one_circle(cli):
    path = written("a.png", fisheye(panorama(), (640, 480), radius=300, centre=(327, 236)))
    assert "--fov" in cli("camera", "fit", path).err
    assert "180.0° (not measured)" in cli("camera", "fit", path, "--fov", 180, "--out", "b.yaml").out
    assert load_camera("b.yaml").project([1, 0, 1e-9])[0] == pytest.approx([627, 236], abs=0.7)


def test_large_frames_are_fitted_small_and_described_at_their_own_size(monkeypatch):
    monkeypatch.setattr("edge_pano.cameras.fitting.WORKING_SIDE", 400)
    fit = fit_camera(iter([dual_fisheye(panorama(), 650, radius=310)]))
    rear = fit.entries["rear"]
    assert (rear.origin, rear.lens.size, fit.fov_deg) == ((650, 0), (650, 650), pytest.approx(195, abs=1))
    assert (rear.lens.cx, rear.lens.cy) == pytest.approx((324.5, 324.5), abs=1)
    assert rear.lens.fx == pytest.approx(310 / np.radians(97.5), rel=0.005)


def test_fit_invents_nothing(cli):
    assert "no image circle" in cli("camera", "fit", written("a.png", panorama()), code=2).err
    unrelated = np.hstack([fisheye(panorama(seed), (400, 400)) for seed in (0, 1)])
    assert "too little in common" in cli("camera", "fit", written("b.png", unrelated), code=2).err
    assert not Path("camera.yaml").exists()
    assert "(not measured)" in cli("camera", "fit", "b.png", "--fov", 200).out
    assert "one camera at a time" in cli("camera", "fit", "a.png", "b.png", code=2).err
