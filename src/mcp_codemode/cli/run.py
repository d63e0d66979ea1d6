"""The `run` command."""

import asyncio
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.calls.approvals.wording import question_text
from mcp_codemode.cli.lifetime import open_reloadable_runtime
from mcp_codemode.cli.run_report import SIGNALLED_BEFORE_RUN, RunReport, tell
from mcp_codemode.cli.run_source import CommandScript, refuse_if_idle
from mcp_codemode.cli.signals import exit_code_for, on_signal
from mcp_codemode.common.errors import Refusal
from mcp_codemode.common.shell import shell_line
from mcp_codemode.config.models import Files
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.state import CUT_OFF
from mcp_codemode.runs.subscribers import ClientCallbacks
from mcp_codemode.scripts.attachments import folders
from mcp_codemode.store.records import Attachment

REPLY_SECONDS = 3
"""After a signal, how long a request that has no run in this process may take to give its reply."""

OUTPUT_LOST = 3
"""The exit code for a script that ran to its end while stdout could not be written. It must not be run again."""

_TYPED_APPROVALS: dict[bytes, Answer] = {b"y": "once", b"yes": "once", b"a": "run", b"always": "run"}


@dataclass(frozen=True)
class RunCommand:
    """One `mcp-codemode run`, with its options."""

    source: CommandScript
    report: RunReport
    config: Path | None
    resume: str
    out: Path | None
    overwrite: bool
    dry_run: bool
    fresh: bool
    lock: str | None

    def run(self) -> int:
        """Run the script, print the report, and return the exit code."""
        return asyncio.run(self._main())

    async def _main(self) -> int:
        signalled: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def note_signal(number: int) -> None:
            if not signalled.done():
                signalled.set_result(number)

        on_signal(note_signal)
        async with open_reloadable_runtime(self.config, self._files()) as runtime:
            request = asyncio.create_task(self._execute(runtime))
            endings: list[asyncio.Future[Any]] = [request, signalled]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if request.done():
                reply = request.result()
            else:
                reply = await _cut_off(runtime, request, signal.Signals(signalled.result()))
            if self.out:
                self._copy_files(reply, self.out)
            # This precedes the gateway's shutdown, which a scheduler may not wait for.
            self.report.finish(reply, runtime.limits.output_chars)
            self._print_next_command(reply)
            if reply.ok:
                return OUTPUT_LOST if self.report.write_error else 0
            return exit_code_for(signalled.result()) if signalled.done() else 1

    def _files(self) -> Files | None:
        if self.out is None:
            return None
        return folders.OverwrittenFiles(output=self.out) if self.overwrite else Files(output=self.out)

    async def _execute(self, runtime: GatewayRuntime) -> Reply:
        await runtime.history.require_supported()
        code = await self.source.code(runtime)
        client = ClientCallbacks(printed=self.report.write, tell=tell, origin="run_command")
        if sys.stdin and sys.stdin.isatty():
            client.ask = _TerminalApprover().ask
        reply = await runtime.runs.execute(
            runtime.caller(), client, code, "", self.resume, dry_run=self.dry_run, to_the_end=True, fresh=self.fresh
        )
        refuse_if_idle(code, reply, runtime)
        return reply

    def _copy_files(self, reply: Reply, out: Path) -> None:
        """Copy attached files to `out`. They are elsewhere if this command only waited for another gateway's run."""
        copies: list[Attachment] = []
        for file in reply.files:
            try:
                if Path(file.path).parent == out:
                    copies.append(file)
                elif self.overwrite:
                    copies.append(folders.overwrite(out, file.name, folders.read(file), copies))
                else:
                    copies.append(folders.place(out, file.name, folders.read(file)))
            except Refusal as refusal:
                copies.append(file)
                reply.error = f"{reply.error}\n{file.name} was not copied to {out}. {refusal}".lstrip()
        reply.files = copies

    def _print_next_command(self, reply: Reply) -> None:
        if reply.is_list_outdated:
            tell(f"To preview again: {self._resume_command(reply, dry_run=True)}")
            return
        if not reply.advises_resume:
            return
        if reply.ok:
            tell(f"To send them: {self._resume_command(reply, dry_run=False)}")
            return
        file = None
        if reply.may_need_fix:
            # A resume reads a saved script again by itself. Any other script it takes from the record.
            file = self.source.file_to_fix
            if file is None and not self.source.calls_saved_script:
                tell("If the script needs a fix, add the fixed script to this command, as FILE or -c CODE.")
        tell(f"To go on: {self._resume_command(reply, dry_run=reply.dry_run is not None, file=file)}")

    def _resume_command(self, reply: Reply, *, dry_run: bool, file: Path | None = None) -> str:
        """Return a command line that works from any folder."""
        command: list[object] = ["mcp-codemode", "run"]
        if file:
            command.append(file)
        if self.config:
            command += ["--config", self.config.expanduser().absolute()]
        if self.lock:
            command += ["--lock", self.lock]
        if self.out:
            command += ["--out", self.out]
        if self.overwrite:
            command.append("--overwrite")
        if dry_run:
            command.append("--dry-run")
        return shell_line([*command, "--resume", reply.run_id])


async def _cut_off(runtime: GatewayRuntime, request: asyncio.Task[Reply], cause: signal.Signals) -> Reply:
    """Stop the request's run, and return its reply. Cancelling the request would stop it too, but lose the reply."""
    await runtime.runs.close()
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            reply = await request
    except TimeoutError:
        return Reply("", error=SIGNALLED_BEFORE_RUN)
    if reply.error == CUT_OFF.message:
        reply.error = f"The run was cut off by {cause.name}."
    return reply


class _TerminalApprover:
    """Asks for approvals in the terminal.

    A read of the terminal cannot be cancelled. So if a question is answered elsewhere, the next one reuses its read.
    """

    def __init__(self) -> None:
        self._typed_line: asyncio.Future[bytes] | None = None

    async def ask(self, question: Question) -> Answer:
        tell(f"{question_text(question)}\n[y]es, [a]lways in this run, [N]o: ", end="")
        if self._typed_line is None or self._typed_line.done():
            self._typed_line = asyncio.get_running_loop().create_future()
            # One of the loop's own threads would keep the command from ending while nobody answers.
            threading.Thread(target=_read_line, args=[self._typed_line], daemon=True).start()
        try:
            line = await asyncio.shield(self._typed_line)
        except asyncio.CancelledError:
            tell("")
            raise
        return _TYPED_APPROVALS.get(line.strip().lower(), "no")


def _read_line(line: asyncio.Future[bytes]) -> None:
    with open(0, "rb", buffering=0, closefd=False) as terminal, suppress(RuntimeError):  # The loop may have closed.
        line.get_loop().call_soon_threadsafe(line.set_result, terminal.readline())
