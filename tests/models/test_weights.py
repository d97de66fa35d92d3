import contextlib
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from edge_pano.common.errors import InputError
from edge_pano.models import pickles
from edge_pano.models.weights import read_weights
from tests.helpers.capped import capped_python

BOTH_FORMATS = pytest.mark.parametrize("archive", [True, False])


def save(content, archive=True, **options):
    torch.save(content, "w.pth", _use_new_zipfile_serialization=archive, **options)
    return Path("w.pth")


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 5])
def test_tensors_come_back_as_torch_saved_them(archive, protocol):
    base = torch.randn(4, 6)
    state = nn.BatchNorm2d(3).state_dict()
    state |= {"turned": base.T, "part": base[1:3, ::2], "empty": torch.ones(0, 2), "parameter": nn.Parameter(base)}
    state |= {str(dtype): (9 * base).to(dtype) for dtype in pickles.DTYPES.values()}
    state["noted"] = base.clone()
    state["noted"].note = "as on an nn.Buffer"
    found = read_weights(save({"epoch": 3, "model": state}, archive, pickle_protocol=protocol))
    assert found.keys() == state.keys()
    assert all(found[key].dtype == each.dtype and torch.equal(found[key], each) for key, each in state.items())


def test_a_state_dict_as_python_2_pickled_it():
    class Ordered:
        def __reduce__(self):
            return OrderedDict, ([["weight", torch.ones(2)]],), {"_metadata": {}}

    assert read_weights(save(Ordered(), archive=False))["weight"].tolist() == [1, 1]


class Marker:
    def __reduce__(self):
        return open, ("marker", "w")


@BOTH_FORMATS
def test_a_pickle_that_would_run_code_runs_none_and_its_weights_load(archive):
    path = save({"state_dict": {"weight": torch.ones(2), "extra": Marker()}, "meta": Marker()}, archive)
    assert read_weights(path)["weight"].tolist() == [1, 1] and not Path("marker").exists()
    torch.load(path, weights_only=False)["meta"].close()
    assert Path("marker").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: save(nn.Conv2d(1, 1, 1)), "state_dict"),
        (lambda: save(nn.Conv2d(1, 1, 1), archive=False), "state_dict"),
        (lambda: torch.jit.script(nn.Conv2d(1, 1, 1)).save("w.pth"), "state_dict"),
        (lambda: Path("w.pth").write_bytes(pickle.dumps(Marker())), "torch.save did not write it"),
        (lambda: Path("w.pth").touch(), "damaged"),
        (lambda: Path("w.pth").mkdir(), "not a file"),
        (lambda: Path("w.pth").write_text("version https://git-lfs.github.com/spec/v1"), "LFS"),
        (lambda: Path("w.pth").write_text("<!DOCTYPE html>"), "web page"),
        (lambda: zipfile.ZipFile("w.pth", "w").close(), "damaged"),
    ],
)
def test_what_holds_no_weights_is_refused_with_the_way_out(write, message):
    write()
    with pytest.raises(InputError, match=message):
        read_weights("w.pth")
    assert not Path("marker").exists()


@pytest.mark.parametrize("kind", ["archive", "legacy", "safetensors"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.integers(0, 1 << 20), value=st.integers(0, 255))
def test_a_file_that_is_cut_is_refused_and_no_changed_byte_gives_another_error(kind, place, value):
    state = {"a": torch.ones(2, 3), "b": torch.arange(4)}
    whole = safetensors.torch.save(state) if kind == "safetensors" else save(state, kind == "archive").read_bytes()
    place %= len(whole)
    Path("cut").write_bytes(whole[:place])
    with pytest.raises(InputError):
        read_weights("cut")
    Path("changed").write_bytes(whole[:place] + bytes([value]) + whole[place + 1 :])
    with contextlib.suppress(InputError):
        read_weights("changed")


@pytest.mark.slow
def test_small_files_that_ask_for_much_memory_are_refused():
    torch.save({"weight": torch.ones(1).expand(1 << 20, 1 << 20)}, "expanded.pth")
    Path("memo.pth").write_bytes(b"\x80\x02Nr\xff\xff\xff\x7f.")
    Path("bytes.pth").write_bytes(b"\x80\x05\x96" + (1 << 36).to_bytes(8, "little"))
    with zipfile.ZipFile("packed.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(1 << 24))
    source = """
import sys, pytest
from edge_pano.models.weights import InputError, read_weights
for name in sys.argv[1:]:
    print(pytest.raises(InputError, read_weights, name).value)
"""
    assert "the limit is 8 GB" in capped_python(source, *Path().glob("*.pth"), cap_mb=1000).out
