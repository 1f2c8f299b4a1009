"""The Hugging Face hub, with errors that name what was asked for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from worldserve.errors import CheckpointError, explain


def is_hub_id(name: str) -> bool:
    """OWNER/NAME, unless OWNER is a folder here: then it is a path, perhaps misspelt."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).parent.exists()


@contextmanager
def asking_the_hub(hub_id: str) -> Iterator[ModuleType]:
    import huggingface_hub

    try:
        yield huggingface_hub
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise CheckpointError(
            f"there is no path {hub_id}, and the hub did not give it: {explain(error)}"
        ) from None
