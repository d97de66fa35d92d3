import importlib
import re
from importlib import metadata

import pytest

import edge_pano
from edge_pano.common import extras


@pytest.fixture
def installed(monkeypatch):
    """Versions to report in place of the real ones. None is a package that is missing."""
    versions, real = {}, metadata.version

    def version(name):
        if versions.get(name, "") is None:
            raise metadata.PackageNotFoundError(name)
        return versions.get(name) or real(name)

    monkeypatch.setattr(metadata, "version", version)
    return versions


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"edge-pano {metadata.version('edge-pano')}\n"


def test_the_list_of_commands_cuts_no_sentence_short(cli):
    commands = cli("--help").out.partition("Commands:")[2]
    assert "..." not in commands and len(re.findall(r"^  \w+ ", commands, re.MULTILINE)) >= 12


@pytest.mark.parametrize("command", ["adapt", "export", "train", "readapt a b", "demo", "doctor --test"])
def test_a_missing_extra_is_named_before_any_work(cli, installed, tmp_path, command):
    installed |= {"torch": None, "transformers": "4.46.0"}
    printed = cli(*command.split(), code=2)
    assert "needs the adapt extra (transformers 4.46.0 is too old)" in printed.err
    assert "pip install '.[adapt]'" in printed.err
    assert printed.err.endswith("-m pip install 'torch>=2.5' 'transformers>=5'\n")
    assert printed.out == "" and not list(tmp_path.iterdir())
    assert "Usage:" in cli(command.split()[0], "--help").out


def test_a_function_of_a_missing_extra_fails_when_it_is_called(installed):
    installed["scikit-learn"] = None
    function = edge_pano.adapt
    with pytest.raises(ImportError, match=r"edge_pano.adapt needs the adapt extra; .* 'scikit-learn>=1.5'$"):
        function("drive.mp4", model="model")


def test_nvidias_torch_counts_as_its_release(installed):
    installed["torch"] = "2.5.0a0+872d972e41.nv24.8"
    extras.require_extra("adapt", "this")
    installed["torch"] = "2.4.0a0+07cecf4168.nv24.5"
    with pytest.raises(extras.MissingExtraError, match=r"torch 2\.4\.0 is too old"):
        extras.require_extra("adapt", "this")


def test_running_out_of_memory_is_one_message(cli, monkeypatch):
    def exhaust(*_):
        raise MemoryError("Unable to allocate 9 GiB")

    monkeypatch.setattr(importlib.import_module("edge_pano.runtime.timing"), "benchmark", exhaust)
    assert cli("bench", "bundle", code=1).err == "error: out of memory. Unable to allocate 9 GiB\n"
