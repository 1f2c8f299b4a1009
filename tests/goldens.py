"""Where the golden vectors are. Without them their tests are skipped, except in CI."""

import os
from pathlib import Path

import pytest

GOLDENS = Path(os.environ.get("WORLDSERVE_GOLDENS", Path(__file__).parents[2] / "shared"))


def golden_marks(folder):
    """In CI nothing is skipped, so an absent folder fails each test that reads it."""
    skips = not (folder.is_dir() or os.environ.get("CI"))
    return [pytest.mark.golden, pytest.mark.skipif(skips, reason=f"no golden vectors in {folder}")]
