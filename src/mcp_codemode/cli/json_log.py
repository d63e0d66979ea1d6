"""The log of `serve --log-format json`: one JSON object on each line of stderr."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from mcp_codemode.cli.startup import exit_code_of
from mcp_codemode.common.errors import CodemodeError

_EXTRA_FIELDS = ("event", "server")

notices = logging.getLogger("mcp_codemode.serve")
"""Takes the lines that `serve` would otherwise print, such as its address."""


class JsonFormatter(logging.Formatter):
    """Writes a record as ASCII, so that no text in it can break the line or drive a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)  # It ends with any traceback.
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        for name in _EXTRA_FIELDS:
            if hasattr(record, name):
                entry[name] = str(getattr(record, name))
        return json.dumps(entry)


@contextmanager
def logging_as_json() -> Iterator[None]:
    """Write the log as JSON, with Python's warnings and any error that ends the command."""
    for handler in logging.getLogger().handlers:
        handler.setFormatter(JsonFormatter())
    logging.captureWarnings(True)
    notices.setLevel(logging.INFO)
    try:
        yield
    except CodemodeError as error:
        notices.error("%s", error)
        sys.exit(exit_code_of(error))
    except Exception:
        notices.exception("The gateway broke")
        sys.exit(1)
