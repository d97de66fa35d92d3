import numpy as np
import pytest

from edge_pano.common.errors import InputError
from edge_pano.storage.classes import CUSTOMARY_COLOURS, Classes


@pytest.mark.parametrize(("count", "least_gap"), [(150, 40), (255, 30)])
def test_many_classes_have_colours_that_can_be_told_apart(count, least_gap):
    classes = Classes.named(["road, route", "Sky", "car", "car", *(f"thing {n}" for n in range(count - 4))])
    assert classes.colours[:3] == tuple(CUSTOMARY_COLOURS[name] for name in ("road", "sky", "car"))
    colours = np.array([*classes.colours, (0, 0, 0), (255, 255, 255)])
    gaps = np.linalg.norm(colours[:, None] - colours, axis=-1)
    assert gaps[np.triu_indices(len(colours), 1)].min() >= least_gap


def test_every_class_gets_a_name_of_its_own():
    classes = Classes.named(["bed ", "screen", "", "screen\n", "screen (3)", "<b>[red]"])
    assert classes.names == ("bed", "screen", "class 2", "screen (3)", "screen (3) (4)", "<b>[red]")
    assert classes.replace() == classes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["road"], "1 classes; expected 2 to 255"),
        ([str(n) for n in range(256)], "256 classes; expected 2 to 255"),
        (["road", "\x1b[2Jcar"], r"class 1 is called '\\x1b"),
        (["a\nb", "car"], "no control characters"),
        (["road", "c" * 201], "up to 200 characters"),
        (["road", 7], "names.1"),
    ],
)
def test_unusable_classes_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        Classes.named(names)
