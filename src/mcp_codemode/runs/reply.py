"""The reply that the model reads. Output may be cut to fit, but the error, the calls and the last line always stay."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from codemode_sandbox import Failure, MediaBlock
from mcp_codemode.common.budgets import (
    ERROR_CHARS,
    FAILURE_CHARS,
    FILES_CHARS,
    HELD_CHARS,
    NOTES_CHARS,
    clip,
    count,
    cut,
)
from mcp_codemode.runs import resume_advice
from mcp_codemode.runs.call_list import HEADINGS, call_list
from mcp_codemode.runs.dry_reply import DryRun
from mcp_codemode.store.records import Attachment, CallRecord


@dataclass
class Reply:
    """The outcome of a request. `text` lays it out as an opening, the script's output, and an ending."""

    run_id: str
    """Empty for a request that was refused before there was a run."""
    calls: Sequence[CallRecord] = ()
    seconds: float = 0
    output: str = ""
    shown: str | None = None
    """The script's value, as text."""
    value_json: str | None = None
    media: Sequence[MediaBlock] = ()
    files: list[Attachment] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    """Lines that are never cut, since part of a link is of no use."""
    error: str = ""
    notes: list[str] = field(default_factory=list)
    """Short remarks for the last line."""
    recorded: bool = True
    resumable: bool = True
    partial: bool = False
    """Whether `calls` may lack some that were sent."""
    running: bool = False
    """Whether the run is still going. If so, `output` has only what is new."""
    how_to_approve: str | None = None
    """Set while the run waits for an approval: how the user can give it."""
    advice: str | None = None
    """Replaces the usual advice, which is to fix the script and resume."""
    obstacle: str | None = None
    """Why a resume would fail, and what to do instead. It replaces all other advice."""
    has_successor: bool = False
    """Whether another run has resumed this one already."""
    is_list_outdated: bool = False
    """Whether a dry run's list was refused because its data has changed, and can simply be made again."""
    failed_lines: Sequence[int] = ()
    dry_run: DryRun | None = None

    @property
    def ok(self) -> bool:
        return not self.error and not self.running

    @property
    def is_cut_short(self) -> bool:
        """Whether this is a dry run that ended where the script used a held write's result."""
        return self.dry_run is not None and bool(self.dry_run.cut_at)

    @property
    def advises_resume(self) -> bool:
        """Whether the way to go on from a failure or a dry run is to resume this run."""
        if self.ok and not self.dry_run:
            return False
        return bool(self._advice()) and not self._obstacle()

    @property
    def may_need_fix(self) -> bool:
        """Whether the run failed in a way that a change to its script may cure, and was not just interrupted."""
        return not self.ok and not self.advice

    def replace_value_with_error(self, error: str) -> None:
        self.error = error
        self.shown = None
        self.value_json = None

    def text(self, output_chars: int, *, for_command: bool = False) -> str:
        """Return the reply as the model reads it, with at most `output_chars` of output and value.

        `for_command` leaves out what `mcp-codemode run` prints itself: the script's output, and how to resume.
        """
        opening = self._opening(output_chars)
        body = self._body(with_output=not for_command)
        advice = self._advice_for_command if for_command else self._advice
        ending = [*self.links, self._attachments(), self._last_line()]

        if not self.ok:
            ending = [cut(self.error, ERROR_CHARS), self._call_list(), advice(), *ending]
            max_chars = FAILURE_CHARS - sum(len(part) + 1 for part in (opening, *ending))
            output_chars = min(output_chars, max(0, max_chars))
        elif self.dry_run:
            ending.insert(0, advice())
            output_chars = max(output_chars - len(opening), output_chars // 2)
        elif self._has_nothing_to_show(body):
            body = self._nothing_printed()

        parts = [opening, cut(body, output_chars, self._how_to_recall()), *ending]
        return "\n".join(part for part in parts if part)

    def _opening(self, output_chars: int) -> str:
        if self.running:
            return self._still_running()
        if self.dry_run is None:
            return ""
        if self.ok:
            max_chars = HELD_CHARS
        elif self.calls:
            max_chars = HELD_CHARS // 5  # The error matters more than a list that is partial anyway.
        else:
            return ""
        return self.dry_run.listing(self.run_id, self.calls, min(max_chars, output_chars // 2), has_failed=not self.ok)

    def _still_running(self) -> str:
        waiting = "" if self.how_to_approve is None else ", and waiting for the user's approval"
        arguments = ', code="" and dry_run=true' if self.dry_run else ' and code=""'
        text = (
            f"Still running{waiting}; this is not its answer yet. "
            f'To wait for that, pass resume="{self.run_id}"{arguments}. To stop it, run stop_run("{self.run_id}").'
        )
        if self.how_to_approve:
            text += f"\n{self.how_to_approve}"
        return text.rstrip()

    def _body(self, with_output: bool) -> str:
        lines = []
        if with_output and self.output:
            lines.append(self.output.removesuffix("\n"))
        if self.shown is not None:
            lines.append(self.shown)
        return "\n".join(lines)

    def _has_nothing_to_show(self, body: str) -> bool:
        """Return whether the script made calls, but printed, returned and attached nothing."""
        if not self.calls or self.files:
            return False
        return not body.strip() and not self.output.strip()

    def _nothing_printed(self) -> str:
        text = "The script made calls but printed nothing. Print what you need"
        if self.recorded:
            text += f"; recall({self.run_id!r}).calls has the results, so do not repeat writes"
        return f"{text}."

    def _how_to_recall(self) -> str:
        """Return the hint that marks a cut in the output."""
        if not self.recorded:
            return ". Print less"
        attributes = []
        if self.output:
            attributes.append(".output")
        if self.shown is not None:
            attributes.append(".value")
        hint = f". In a new script, slice or filter recall({self.run_id!r}){' and '.join(attributes)}"
        if self.calls:
            hint += "; its .calls[i].result has each call's data"
        return hint

    def _call_list(self) -> str:
        calls = self.calls
        if self.dry_run and not self.running:  # The opening lists the held writes.
            calls = [call for call in calls if call.outcome != "held"]
        return call_list(calls, running=self.running, partial=self.partial)

    def _advice(self) -> str:
        """Return how to go on from here, or an empty string if there is nothing to advise."""
        if self.running or not self.resumable:
            return ""
        obstacle = self._obstacle()
        if obstacle:
            return obstacle
        if self.dry_run:
            if not self.calls or not self.recorded:
                return ""
            return self.dry_run.advice(self.run_id, self.calls, has_failed=not self.ok)
        if self.has_successor:
            return ""
        if self.advice:
            return " ".join([self.advice, *resume_advice.cautions(self.calls, failed_lines=())])
        return resume_advice.after_failure(self.run_id, self.calls, self.failed_lines, is_recorded=self.recorded)

    def _advice_for_command(self) -> str:
        """Return the advice without the arguments of `execute_code`, which a command line does not have."""
        if not self.advises_resume:
            return self._advice()
        if self.is_cut_short:
            return "Once these are sent, the script goes on, and may make more writes than are listed."
        if self.dry_run:
            return ""
        return "\n".join(resume_advice.cautions(self.calls, self.failed_lines if self.may_need_fix else ()))

    def _obstacle(self) -> str | None:
        if self.obstacle and self.calls:
            return self.obstacle
        if self.dry_run or self.has_successor:
            return None
        return resume_advice.unkept_result_obstacle(self.run_id, self.calls)

    def _attachments(self) -> str:
        lines = "\n".join(f"Attached: {file.path} ({count(file.size, 'byte')})" for file in self.files)
        if self.ok:
            return lines
        return cut(lines, FILES_CHARS)  # The error needs the room, and the resource links still name every file.

    def _last_line(self) -> str:
        distinct_notes = dict.fromkeys([*self._notes_on_calls(), *self.notes])
        notes = "".join(f"; {note}" for note in distinct_notes)
        notes = clip(" ".join(notes.split()), NOTES_CHARS)
        if not self.run_id:
            return f"[no run{notes}]"
        return f"[run {self.run_id}: {count(len(self.calls), 'call')}, {self.seconds:.1f}s{notes}]"

    def _notes_on_calls(self) -> list[str]:
        notes = []
        if self.dry_run:
            notes.append("dry run")
        if self.ok:  # A failure lists its calls in full.
            outcomes = Counter(call.outcome for call in self.calls if call.outcome != "ok")
            tallies = [f"{number} {HEADINGS[outcome].lower()}" for outcome, number in outcomes.items()]
            if tallies:
                notes.append(", ".join(tallies))
        replayed = sum(call.replayed for call in self.calls)
        if replayed:
            notes.append(f"{replayed} replayed, not resent")
        return notes


def failure_text(failure: Failure, stderr: str, extra_hint: str | None) -> str:
    """Return the error text for a script that failed: its stderr, its last frames, the message and any hints."""
    lines = []
    if stderr.strip():
        lines.append(f"stderr: {cut(stderr.strip(), 800)}")
    for number, source in failure.frames[-4:]:
        lines.append(f"line {number}: {source.strip()[:200]}")
    lines.append(cut(failure.message, 1500))
    for hint in (failure.hint, extra_hint):
        if hint:
            lines.append(f"Hint: {cut(hint, 1200)}")
    return "\n".join(lines)
