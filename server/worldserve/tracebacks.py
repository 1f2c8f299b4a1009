"""Where in its author's own code a model failed, without the frames of libraries around it."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from worldserve.errors import WorldserveError, explain

_NOT_AUTHORS = ("<", str(Path(__file__).parent), sysconfig.get_path("stdlib"))


def authors_line(frames: Iterable[traceback.FrameSummary]) -> str:
    """The innermost, as " (net.py:12, in step)"; or nothing."""
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith(_NOT_AUTHORS) and "-packages" not in frame.filename
    ]
    return f" ({Path(own[-1].filename).name}:{own[-1].lineno}, in {own[-1].name})" if own else ""


def summarise(error: BaseException) -> str:
    """One line: the exception, and the author's line that raised it."""
    if isinstance(error, WorldserveError):
        return explain(error)
    line = authors_line(traceback.extract_tb(error.__traceback__))
    return f"{type(error).__name__}: {explain(error)}{line}"
