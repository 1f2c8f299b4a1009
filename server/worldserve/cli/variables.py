"""The WORLDSERVE_* variables that stand for flags, and those that only seem to."""

import logging
import re
from collections.abc import MutableMapping
from difflib import get_close_matches

import typer

from worldserve.errors import WorldserveError

PREFIX = "WORLDSERVE"
_NOT_FLAGS = ("TOKEN", "GOLDENS")
_MISSPELT = 0.8  # how like a known name an unknown one must be
# What Kubernetes sets in every pod for a Service named worldserve, or worldserve-anything.
_SERVICE_LINK = re.compile(r"(.*_)?(SERVICE_(HOST|PORT(_.*)?)|PORT_\d+_(TCP|UDP|SCTP)(_.*)?)")
_SERVICE_URL = re.compile(r"(tcp|udp|sctp)://")

log = logging.getLogger(__name__)


def drop_service_urls(environment: MutableMapping[str, str]) -> None:
    """Kubernetes would have `--port` read WORLDSERVE_PORT=tcp://10.0.0.1:8000."""
    for name, value in list(environment.items()):
        if name.startswith(f"{PREFIX}_") and name.endswith("_PORT") and _SERVICE_URL.match(value):
            del environment[name]


def check_variables(app: typer.Typer, environment: MutableMapping[str, str]) -> None:
    """Refuse a misspelt flag. Any other name may be the user's own, so it is only logged.

    Servers and gateways often share their settings, so each accepts the other's.
    """
    known = {
        parameter.name.upper()
        for command in typer.main.get_group(app).commands.values()
        if "auto_envvar_prefix" in command.context_settings
        for parameter in command.params
        if parameter.name
    }.union(_NOT_FLAGS)
    for variable in sorted(environment):
        prefix, _, name = variable.partition("_")
        if prefix != PREFIX or name in known or _SERVICE_LINK.fullmatch(name):
            continue
        if meant := get_close_matches(name.upper().removeprefix("NO_"), known, 1, _MISSPELT):
            raise WorldserveError(f"{variable} is no setting: did you mean {PREFIX}_{meant[0]}?")
        log.warning("%s is no setting of worldserve, and is ignored", variable)
