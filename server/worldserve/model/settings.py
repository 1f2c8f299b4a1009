"""Validated configs, and how `--set` changes them."""

import json
from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from worldserve.errors import WorldserveError, explain


class Settings(BaseModel):
    """A validated, read-only record in which a misspelt field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Kind = TypeVar("Kind", bound=Settings)


def changed(config: Kind, changes: Sequence[str]) -> Kind:
    """Each change is FIELD=VALUE. A section's field needs its `section.` only if two have it."""
    fields = config.model_dump()
    for name, _, text in (change.partition("=") for change in changes):
        sections = {f"{key}.": part for key, part in fields.items() if isinstance(part, dict)}
        places = {
            prefix + key: (part, key)
            for prefix, part in ({"": fields} | sections).items()
            for key in part
            if name in (key, prefix + key)
        }
        if len(places) != 1:
            raise WorldserveError(
                f"cannot set {name}: it could be {' or '.join(places)}"
                if places
                else f"cannot set {name}: the config has no such field"
            )
        ((part, key),) = places.values()
        try:
            part[key] = json.loads(text) if text.startswith(("[", "{")) else text
        except ValueError as error:
            raise WorldserveError(f"cannot set {name}: {error}") from None
    try:
        return config.model_validate(fields)
    except ValueError as error:
        raise WorldserveError(f"cannot change the config so: {explain(error)}") from None
