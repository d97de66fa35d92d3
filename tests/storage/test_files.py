from pathlib import Path

import pytest

from edge_pano.common.errors import InputError
from edge_pano.storage.files import new_folder, replacing, require_unused, write_atomically


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyError), replacing(tmp_path / "file") as temporary:
        temporary.write_text("half")
        raise KeyError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_folder_appears_whole_and_never_replaces_another(tmp_path):
    with new_folder(tmp_path / "out") as folder:
        (folder / "a").write_text("first")
        assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="already exists"), new_folder(tmp_path / "out"):
        pass
    assert (tmp_path / "out/a").read_text() == "first"


@pytest.mark.parametrize("given", [".", "../link"])
def test_an_empty_folder_is_filled_where_it_is(given, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(empty)
    monkeypatch.chdir(empty)
    with pytest.raises(KeyError), new_folder(Path(given)) as folder:
        (folder / "a").write_text("half")
        raise KeyError
    with new_folder(Path(given)) as folder:
        (folder / "b").write_text("whole")
    assert list(Path().iterdir()) == [Path("b")]


def test_a_link_to_nothing_is_refused_before_the_work():
    Path("out").symlink_to("nowhere")
    with pytest.raises(InputError, match="already exists"):
        require_unused(Path("out"))


def test_the_longest_name_can_be_written():
    write_atomically(path := Path("é" * 125 + ".png"), "content")
    assert path.read_text() == "content"
