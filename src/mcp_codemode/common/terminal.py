"""Escapes control characters in output and logs, so that text from upstreams and scripts cannot drive a terminal."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

# Control characters other than tabs and line ends, Unicode's own line breaks, and its bidirectional overrides.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\r(?!\n)")


def without_controls(text: str) -> str:
    """Replace each control character with its JSON escape, so that JSON keeps its meaning."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class TextOnly(io.TextIOBase):
    """Wraps `sys.stdout` or `sys.stderr` to escape control characters. It is no TTY, so libraries omit colours."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(without_controls(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """Leave the wrapped stream open, since the process still uses it."""


@contextmanager
def printing_only_text() -> Iterator[None]:
    """Escape control characters in everything that is printed within this context."""
    with redirect_stdout(TextOnly(unguarded(sys.stdout))), redirect_stderr(TextOnly(unguarded(sys.stderr))):
        yield


def unguarded(stream: TextIO) -> TextIO:
    """Return the stream without its `TextOnly` wrapper, for progress bars and for data meant for another program."""
    return stream._stream if isinstance(stream, TextOnly) else stream


class TextOnlyFormatter(logging.Formatter):
    """A log formatter that escapes control characters. It indents further lines, so that none passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return without_controls(super().format(record)).replace("\n", "\n  ")
