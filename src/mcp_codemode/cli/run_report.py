"""What `run` prints, as text or as JSON. This module is light, so that it can report before the gateway is imported."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from mcp_codemode.cli.json_output import standard_json
from mcp_codemode.cli.signals import ending_signals, exit_code_for
from mcp_codemode.common import jsonio
from mcp_codemode.common.terminal import unguarded

if TYPE_CHECKING:
    from mcp_codemode.runs.reply import Reply

SIGNALLED_BEFORE_RUN = "Not run: a signal ended the command before its script began."


class TextReport:
    """Prints a script's output as it comes, and then the rest of its reply."""

    def __init__(self) -> None:
        # A terminal gets control characters escaped. In a file or a pipe the output is data, and stays as it is.
        raw_stdout = unguarded(sys.stdout)
        self._stream = sys.stdout if raw_stdout.isatty() else raw_stdout
        self._last_written = ""

    def write(self, text: str) -> None:
        self._last_written = text
        _print(text, self._stream, end="")

    def finish(self, reply: "Reply", output_chars: int) -> None:
        if not self._last_written:  # The reply may be that of a run which ended before this command began.
            self.write(reply.output)
        if self._last_written and not self._last_written.endswith("\n"):
            self.write("\n")
        stream = self._stream if reply.ok else sys.stdout  # An error is not data, so it is always escaped.
        _print(reply.text(output_chars, with_output=False), stream)

    def close(self) -> None:
        """Do nothing, since an error on stderr says all there is to say about a command that had no run."""


class JsonReport:
    """Prints exactly one JSON object on stdout. What a person should know besides goes to stderr."""

    def __init__(self) -> None:
        self._fields: dict[str, object] = {"ok": False, "run_id": None, "value": None, "output": "", "files": []}
        self._is_closed = False

    def write(self, text: str) -> None:
        """Do nothing, since the reply has the whole output."""

    def finish(self, reply: "Reply", output_chars: int) -> None:
        self._fields.update(
            ok=reply.ok,
            run_id=reply.run_id or None,
            value=jsonio.loads(reply.value_json or "null"),
            output=reply.output,
            files=[file.path for file in reply.files],
        )
        self.close()
        text = reply.text(output_chars, with_output=False)
        if reply.ok and not reply.dry_run:
            last_line = text.rpartition("\n")[2]
            text = "\n".join([*reply.links, last_line])
        _print(text, sys.stderr)

    def close(self) -> None:
        """Print the object, unless that has been done."""
        if not self._is_closed:
            self._is_closed = True
            _print(standard_json(self._fields), sys.stdout)


RunReport = TextReport | JsonReport


@contextmanager
def reporting(*, as_json: bool) -> Iterator[RunReport]:
    """Yield a report that is closed however the command ends, even by a signal while it is still starting."""
    report = JsonReport() if as_json else TextReport()

    def exit_before_run(number: int, _: object) -> None:
        report.close()
        _print(SIGNALLED_BEFORE_RUN, sys.stderr)
        os._exit(exit_code_for(number))  # Nothing needs stopping yet, and an import could swallow an exception.

    for number in ending_signals():  # The event loop takes these over.
        signal.signal(number, exit_before_run)
    try:
        yield report
    finally:
        report.close()


def _print(text: str, stream: TextIO, end: str = "\n") -> None:
    with suppress(BrokenPipeError):  # A reader that has gone, as `head` does, must not break the run.
        print(text, end=end, file=stream, flush=True)
