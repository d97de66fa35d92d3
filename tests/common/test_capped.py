"""The tests of limits rest on this helper, so it must be able to fail."""

import pytest

from tests.helpers.capped import capped_python


def test_the_peak_is_the_childs_own():
    done = capped_python("import sys; print(len(b'x' * int(sys.argv[1])))", 40 << 20, cap_mb=80)
    assert int(done.out) == 40 << 20
    assert done.peak_mb > 40


@pytest.mark.parametrize(("size", "failure"), [(60 << 20, "over the cap"), (1 << 34, "MemoryError")])
def test_going_past_the_cap_fails(size, failure):
    with pytest.raises(AssertionError, match=failure):
        capped_python(f"b'x' * {size}", cap_mb=50)
