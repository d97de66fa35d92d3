import os
import random
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from edge_pano.common.errors import InputError
from edge_pano.media.sources import open_source
from edge_pano.media.track import Track
from tests.helpers.clips import counting_video, number_of, numbered, until_error, write_video

SQUARE = (32, 32)


def halves(frames):
    return [tuple(number_of(half) for half in np.hsplit(frame.image, 2)) for frame in frames]


@pytest.fixture
def decoded(monkeypatch):
    """The stamps of all frames that get decoded."""
    stamps, original = [], Track.decoded

    def counted(*arguments, **options):
        for item in original(*arguments, **options):
            stamps.append(item[0])
            yield item

    monkeypatch.setattr(Track, "decoded", counted)
    return stamps


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_frame_rate_keeps_its_times(suffix):
    times_ms = np.cumsum([0] + [33] * 30 + [200] * 29).tolist()
    frames = list(open_source(counting_video(Path(f"é 12:30%d{suffix}"), 60, times_ms=times_ms)))
    assert [frame.stamp_ns for frame in frames] == [time * 10**6 for time in times_ms]
    assert [number_of(frame.image) for frame in frames] == list(range(60))
    assert frames[59].name == "é 12:30%d_000059"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {}),
        ("a.avi", {}),
    ],
)
def test_a_truncated_video_gives_what_it_has_and_is_named(name, options):
    pictures = [
        np.vstack([numbered(n), np.random.default_rng(n).integers(0, 255, (32, 64, 3), np.uint8)]) for n in range(40)
    ]
    path = write_video(Path("drive", name), pictures, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    counting_video(Path("drive/b.mp4"), 2, size=(64, 64), first=100)
    frames, message = until_error(open_source("drive"))
    found = [number_of(frame.image[:32]) for frame in frames]
    assert found[:15] == list(range(15))
    assert found[-2:] == [100, 101]
    assert name in message
    with pytest.raises(InputError, match=name):
        open_source(path).sample(4)


def write_sound(file):
    sound = file.add_stream("pcm_s16le", rate=8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), format="s16", layout="mono")
    silence.sample_rate, silence.pts = 8000, 0
    file.mux(sound.encode(silence))


def test_sound_that_outlasts_the_picture_is_no_truncation():
    path = counting_video(Path("a.mkv"), 5, prepare=lambda stream: write_sound(stream.container))
    assert len(list(open_source(path))) == 5


def test_files_that_only_have_a_videos_name():
    with av.open("sound.mkv", "w") as file:
        write_sound(file)
    counting_video(Path("bare.h264"), 3).rename("bare.mp4")
    whole = counting_video(Path("whole.mp4"), 3).read_bytes()
    Path("unfinished.mp4").write_bytes(whole[: whole.rindex(b"moov") - 4])
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    os.mkfifo("pipe.mp4")
    reasons = {"sound.mkv": "no video", "bare.mp4": "-c copy", "unfinished.mp4": "truncated", "pipe.mp4": "not a file"}
    for name, reason in (reasons | {"playlist.mp4": "damaged"}).items():
        with pytest.raises(InputError, match=f"{name}.*{reason}"):
            open_source(name)


def test_the_size_may_change_within_a_video():
    with av.open("a.ts", "w") as file:
        stream = file.add_stream("libx264", rate=25, width=64, height=32)
        for number, size in enumerate([(64, 32), (64, 32), (128, 64), (128, 64)]):
            encoder = av.CodecContext.create("libx264", "w")
            (encoder.width, encoder.height), encoder.pix_fmt, encoder.time_base = size, "yuv420p", Fraction(1, 25)
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(numbered(number, size), "bgr24")) + encoder.encode()
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, number, number, encoder.time_base
            file.mux(packet)
    found = [(number_of(frame.image), len(frame.image)) for frame in open_source("a.ts")]
    assert found == [(0, 32), (1, 32), (2, 64), (3, 64)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi", ".flv"])
@pytest.mark.parametrize(("gop", "n"), [(10, 6), (50, 20), (250, 12), (10, 70), (10, 500)])
def test_samples_are_distinct_even_and_repeatable(suffix, gop, n):
    source = open_source(counting_video(Path(f"a{suffix}"), 200, gop=gop))
    by_stamp = {frame.stamp_ns: number_of(frame.image) for frame in source}
    assert [by_stamp[stamp] for stamp in sorted(by_stamp)] == list(range(200))
    readers = source.sample(n)
    frames = [read() for read in readers[::-1]][::-1]
    found = [number_of(frame.image) for frame in frames]
    assert found == sorted(set(found)) == [by_stamp[frame.stamp_ns] for frame in frames]
    assert len(found) == len({frame.name for frame in frames}) == min(n, 200)
    assert np.diff([0, *found, 200]).max() <= 2 * 200 / len(found)
    assert np.array_equal(readers[3]().image, frames[3].image)


def test_open_groups_of_pictures_are_sampled_too():
    source = open_source(counting_video(Path("a.mp4"), 200, gop=50, x264=":open-gop=1"))
    frames = [read() for read in source.sample(24)]
    assert [number_of(frame.image) for frame in frames] == [frame.stamp_ns // 40_000_000 for frame in frames]
    assert len(frames) == 24


@pytest.mark.parametrize(("gop", "most"), [(10, 2 * 12), (240, 240 + 2)])
def test_scattered_reads_decode_keyframes_or_each_frame_once(decoded, gop, most):
    readers = open_source(counting_video(Path("a.mp4"), 240, gop=gop)).sample(12)
    assert not decoded
    for read in random.Random(0).sample(readers * 2, 24):
        read()
    assert 12 <= len(decoded) <= most


def test_two_streams_come_side_by_side_without_the_preview():
    lenses = [[numbered(first + n, SQUARE) for n in range(30)] for first in (0, 100)]
    source = open_source(write_video(Path("VID_20240131_120000_00_007.insv"), [numbered(0, (32, 16))] * 30, *lenses))
    assert halves(source) == [(n, 100 + n) for n in range(30)]
    assert halves(read() for read in source.sample(6)) == [(n, 100 + n) for n in range(0, 30, 5)]


@pytest.mark.parametrize("extra", [[numbered(0, (32, 16))] * 9, [numbered(0)], [numbered(0, (128, 64))]])
def test_a_preview_or_thumbnail_is_no_second_lens(extra):
    frames = list(open_source(write_video(Path("a.mp4"), extra, [numbered(n) for n in range(9)])))
    assert [(number_of(frame.image), frame.image.shape) for frame in frames] == [(n, (32, 64, 3)) for n in range(9)]


@pytest.mark.parametrize("pattern", ["VID_20240110_100010_{}_007.insv", "VID_{}_001.mp4"])
def test_a_pair_of_files_is_one_source(pattern):
    front = counting_video(Path("card", pattern.format("00")), 20, SQUARE)
    rear = counting_video(Path("card", pattern.format("10")), 19, SQUARE, first=100, gop=7)
    counting_video(Path("card/LRV_20240110_100010_11_007.insv"), 20)
    for paths in (front, rear, [front, rear], "card"):
        assert halves(open_source(paths)) == [(n, 100 + n) for n in range(19)]
    assert halves(read() for read in open_source(front).sample(2)) == [(0, 100), (14, 114)]
    sampled = halves(read() for read in open_source(front).sample(99))
    assert sampled == [(n, 100 + n) for n in range(19)]
    rear.unlink()
    with pytest.raises(InputError, match=f"{rear.name}, is missing"):
        open_source(front)


@pytest.mark.parametrize(
    ("names", "size"),
    [
        (["VID_20240131_120000_00_007.insv"], (64, 32)),
        (["drive_00_001.mp4", "drive_10_001.mp4"], (64, 32)),
        (["2024_10_05.mp4", "cam_10_001.mp4", "12_00_30.mp4", "12_10_30.mp4"], SQUARE),
    ],
)
def test_ordinary_names_are_no_pairs(names, size):
    source = open_source([counting_video(Path(name), 1, size) for name in names])
    assert [frame.image.shape[1::-1] for frame in source] == [size] * len(names)


def test_a_real_clip_reads_as_in_opencv(shared):
    path = shared / "data/clips/equirect_theta.mp4"
    frame, capture = open_source(path).sample(500)[21](), cv2.VideoCapture(str(path))
    for _ in range(round(frame.stamp_ns * 30e-9) + 1):
        expected = capture.read()[1]
    assert np.abs(frame.image.astype(int) - expected).mean() < 2


def test_a_tag_that_is_not_utf_8_does_no_harm():
    path = write_video(Path("a.mkv"), [numbered(7)], prepare=lambda stream: stream.metadata.update(title="cafe!"))
    assert b"cafe!" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert number_of(open_source(path).first().image) == 7
