"""The server's log: one JSON object a line, so that no text can forge a line."""

import json
import logging
import sys
from datetime import UTC, datetime

_FIELDS = ("session", "mode", "reason", "label")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _FIELDS if hasattr(record, name)},
        }
        if record.exc_info and sys.stderr.isatty():  # for a person; indented, so it forges nothing
            lines = self.formatException(record.exc_info).splitlines()
            shown = ("".join(filter(str.isprintable, line)) for line in lines)
            return "\n    ".join([json.dumps(entry), *shown])
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("worldserve").setLevel(logging.INFO)
