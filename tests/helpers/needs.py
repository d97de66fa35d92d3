"""What a test needs of the machine."""

import os

import pytest


def require(found, what):
    """`found`, if there is one. Else the test is skipped, or fails in CI, which installs everything."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return found
