"""What .ci/gpu-tools installs."""

import sys
from pathlib import Path

from tests.helpers.needs import require


def tool(name):
    path = Path(sys.prefix, "gpu-tools", name)
    require(path.exists(), f"{name}: run .ci/gpu-tools {sys.prefix}")
    return path
