"""What `run` prints, as text or as JSON. This module is light, so that it can report before the gateway is imported."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from mcp_codemode.cli.json_output import standard_json
from mcp_codemode.cli.signals import ending_signals, exit_code_for
from mcp_codemode.common import jsonio
from mcp_codemode.common.terminal import unguarded

if TYPE_CHECKING:
    from mcp_codemode.runs.reply import Reply

SIGNALLED_BEFORE_RUN = "Not run: a signal ended the command before its script began."


class _Report:
    """The part of a report that survives a stdout which cannot be written."""

    def __init__(self) -> None:
        self.write_error: OSError | None = None
        """Why some of stdout is lost. A reader that has gone, as `head` does, has lost nothing."""

    def _to_stdout(self, text: str, stream: TextIO, end: str = "\n") -> None:
        error = _print(text, stream, end)
        if error and not isinstance(error, BrokenPipeError):
            self.write_error = error

    def _tell_if_lost(self, reply: "Reply") -> None:
        from mcp_codemode.runs.call_list import call_list

        if self.write_error is None:
            return
        sentences = [f"error: stdout could not be written ({self.write_error.strerror})."]
        if reply.run_id:
            ending = "ran to its end, so do not run it again" if reply.ok else "did not finish"
            sentences.append(f"Run {reply.run_id} {ending}.")
            if reply.recorded:
                sentences.append(f"`mcp-codemode runs {reply.run_id}` shows its output.")
        sentences += call_list(reply.calls, partial=reply.partial).splitlines()
        tell(" ".join(sentences))


class TextReport(_Report):
    """Prints a script's output as it comes, and then the rest of its reply."""

    def __init__(self) -> None:
        super().__init__()
        # A terminal gets control characters escaped. In a file or a pipe the output is data, and stays as it is.
        raw_stdout = unguarded(sys.stdout)
        self._stream = sys.stdout if raw_stdout.isatty() else raw_stdout
        self._last_written = ""

    def write(self, text: str) -> None:
        self._last_written = text
        self._to_stdout(text, self._stream, end="")

    def finish(self, reply: "Reply", output_chars: int) -> None:
        if not self._last_written:  # The reply may be that of a run which ended before this command began.
            self.write(reply.output)
        if self._last_written and not self._last_written.endswith("\n"):
            self.write("\n")
        stream = self._stream if reply.ok else sys.stdout  # An error is not data, so it is always escaped.
        text = reply.text(output_chars, for_command=True)
        self._to_stdout(text, stream)
        if self.write_error and not reply.ok:
            tell(text)
        self._tell_if_lost(reply)

    def close(self) -> None:
        """Do nothing, since an error on stderr says all there is to say about a command that had no run."""


class JsonReport(_Report):
    """Prints exactly one JSON object on stdout. What a person should know besides goes to stderr."""

    def __init__(self) -> None:
        super().__init__()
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
        text = reply.text(output_chars, for_command=True)
        if reply.ok and not reply.dry_run:
            last_line = text.rpartition("\n")[2]
            text = "\n".join([*reply.links, last_line])
        tell(text)
        self._tell_if_lost(reply)

    def close(self) -> None:
        """Print the object, unless that has been done."""
        if not self._is_closed:
            self._is_closed = True
            self._to_stdout(standard_json(self._fields), sys.stdout)


RunReport = TextReport | JsonReport


@contextmanager
def reporting(*, as_json: bool) -> Iterator[RunReport]:
    """Yield a report that is closed however the command ends, even by a signal while it is still starting."""
    report = JsonReport() if as_json else TextReport()

    def exit_before_run(number: int, _: object) -> None:
        report.close()
        tell(SIGNALLED_BEFORE_RUN)
        os._exit(exit_code_for(number))  # Nothing needs stopping yet, and an import could swallow an exception.

    for number in ending_signals():  # The event loop takes these over.
        signal.signal(number, exit_before_run)
    try:
        yield report
    finally:
        report.close()
        tell("", end="")  # A log line that could not be written is still in the buffer.


def tell(text: str, end: str = "\n") -> None:
    """Print on stderr, if it can be written."""
    _print(text, sys.stderr, end)


def _print(text: str, stream: TextIO, end: str) -> OSError | None:
    """Print, and return the error if that failed. Raising it would stop the script between two of its writes."""
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        # The rest is discarded, so that the output has no gap. Python's own flush at exit then cannot fail either,
        # which would change the exit code.
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), unguarded(stream).fileno())
        return error
    return None
