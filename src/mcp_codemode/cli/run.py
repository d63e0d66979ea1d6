"""The `run` command."""

import asyncio
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from codemode_sandbox import MAX_SCRIPT_BYTES
from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.calls.approvals.wording import question_text
from mcp_codemode.cli.lifetime import open_reloadable_runtime, run_until_signalled
from mcp_codemode.common.errors import ConfigError, Refusal
from mcp_codemode.common.shell import shell_line
from mcp_codemode.common.terminal import unguarded
from mcp_codemode.config import encoding
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.subscribers import ClientCallbacks
from mcp_codemode.scripts.attachments import folders

_TYPED_APPROVALS: dict[bytes, Answer] = {b"y": "once", b"yes": "once", b"a": "run", b"always": "run"}


def read_script(file: str) -> str:
    """Read a script from a file, or from standard input if the file is `-`."""
    is_stdin = file == "-"
    try:
        with open(0 if is_stdin else file, "rb", closefd=not is_stdin) as source:
            data = source.read(MAX_SCRIPT_BYTES * 4)  # Enough to be refused as too large, in any encoding.
        return encoding.decode(data).text
    except OSError as error:
        raise ConfigError(f"Cannot read the script {file}: {error.strerror}.") from None
    except encoding.TextDecodeError as error:
        raise ConfigError(f"The script {file}, at line {error.line}, {error}.") from None


def run_script(config: Path | None, code: str, resume: str, out: Path | None, *, dry_run: bool) -> int:
    output = _ScriptOutput()

    async def work() -> int:
        async with open_reloadable_runtime(config, out) as runtime:
            await runtime.history.require_supported()
            tell = partial(print, file=sys.stderr, flush=True)
            client = ClientCallbacks(printed=output.write, tell=tell, origin="run_command")
            if sys.stdin and sys.stdin.isatty():
                client.ask = _TerminalApprover().ask
            reply = await runtime.runs.execute(
                runtime.caller(), client, code, "", resume, dry_run=dry_run, to_the_end=True
            )
            if out:
                _copy_files(reply, out)
            output.finish(reply, runtime.limits.output_chars)
        command = ["mcp-codemode", "run"]
        if config:
            command += ["--config", str(config)]
        if reply.is_list_outdated:
            print(f"To preview again: {shell_line([*command, '--dry-run', '--resume', reply.run_id])}", file=sys.stderr)
        if not reply.ok:
            return 1
        if dry_run and any(call.outcome == "held" for call in reply.calls):
            print(f"To send them: {shell_line([*command, '--resume', reply.run_id])}", file=sys.stderr)
        return 0

    return run_until_signalled(work())


def _copy_files(reply: Reply, out: Path) -> None:
    """Copy attached files to `out`. They are elsewhere if this command only waited for another gateway's run."""
    for index, file in enumerate(reply.files):
        if Path(file.path).parent == out:
            continue
        try:
            reply.files[index] = folders.place(out, file.name, folders.read(file))
        except Refusal as refusal:
            print(f"{file.name} was not copied to {out}. {refusal}", file=sys.stderr)


class _ScriptOutput:
    """Prints a script's output as it comes, and then the rest of its reply."""

    def __init__(self) -> None:
        # A terminal gets control characters escaped. In a file or a pipe the output is data, and stays as it is.
        raw_stdout = unguarded(sys.stdout)
        self._stream = sys.stdout if raw_stdout.isatty() else raw_stdout
        self._is_mid_line = False

    def write(self, text: str) -> None:
        self._is_mid_line = not text.endswith("\n")
        with suppress(BrokenPipeError):  # A reader that has gone, as `head` does, must not break the run.
            print(text, end="", file=self._stream, flush=True)

    def finish(self, reply: Reply, output_chars: int) -> None:
        if self._is_mid_line:
            print()
        stream = self._stream if reply.ok else sys.stdout  # An error is not data, so it is always escaped.
        print(reply.text(output_chars, with_output=False), file=stream, flush=True)


class _TerminalApprover:
    """Asks for approvals in the terminal.

    A read of the terminal cannot be cancelled. So if a question is answered elsewhere, the next one reuses its read.
    """

    def __init__(self) -> None:
        self._typed_line: asyncio.Future[bytes] | None = None

    async def ask(self, question: Question) -> Answer:
        print(f"{question_text(question)}\n[y]es, [a]lways in this run, [N]o: ", end="", file=sys.stderr, flush=True)
        if self._typed_line is None or self._typed_line.done():
            self._typed_line = asyncio.get_running_loop().create_future()
            # One of the loop's own threads would keep the command from ending while nobody answers.
            threading.Thread(target=_read_line, args=[self._typed_line], daemon=True).start()
        try:
            line = await asyncio.shield(self._typed_line)
        except asyncio.CancelledError:
            print(file=sys.stderr)
            raise
        return _TYPED_APPROVALS.get(line.strip().lower(), "no")


def _read_line(line: asyncio.Future[bytes]) -> None:
    with open(0, "rb", buffering=0, closefd=False) as terminal, suppress(RuntimeError):  # The loop may have closed.
        line.get_loop().call_soon_threadsafe(line.set_result, terminal.readline())
