import pytest

from edge_pano.common.errors import InputError
from edge_pano.storage.files import new_folder, replacing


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
