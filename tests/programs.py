"""Programs that some tests need. Without one a test is skipped, except in CI."""

import os
import shutil

import pytest


def need(*names):
    """The path of the first of these programs that is installed."""
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path
