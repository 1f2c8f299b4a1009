"""Keeps Python's cycle collector from pausing players."""

import gc


def exempt_start_up_objects() -> None:
    """A full collection over every imported module takes longer than several frames."""
    gc.freeze()
    gc.collect()  # or the next would wait until garbage is a quarter of what was frozen
