"""The reply that the model reads. The error, the list of calls and the last line always survive a cut."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from codemode_sandbox import Failure
from mcp_codemode.budgets import CALL_LIST_CHARS, ERROR_CHARS, FAILURE_CHARS, NOTES_CHARS, clip, count, cut
from mcp_codemode.store.records import CallRecord

_HEADINGS = {"ok": "Completed", "failed": "Failed", "denied": "Denied", "unknown": "Outcome unknown"}


@dataclass
class Report:
    run_id: str
    calls: Sequence[CallRecord] = ()
    seconds: float = 0
    output: str = ""
    shown: str | None = None
    """The script's value, as text."""
    error: str = ""
    notes: list[str] = field(default_factory=list)
    recorded: bool = True

    def text(self, output_chars: int) -> str:
        body = self.output.removesuffix("\n")
        if self.shown is not None:
            body = f"{body}\n{self.shown}" if self.output else self.shown
        ending = [self._last_line()]
        if self.error:
            ending = [cut(self.error, ERROR_CHARS), call_list(self.calls), self._advice(), *ending]
            output_chars = min(output_chars, FAILURE_CHARS - sum(len(part) + 1 for part in ending))
        elif not body.strip() and self.calls:
            body = "The script made calls but printed nothing. Print what you need"
            body += (
                f"; recall({self.run_id!r}).calls has the results, so do not repeat writes." if self.recorded else "."
            )
        return "\n".join(filter(None, [cut(body, output_chars, self._how_to_recall()), *ending]))

    def _how_to_recall(self) -> str:
        if not self.recorded:
            return ". Print less"
        parts = [".output"] * bool(self.output) + [".value"] * (self.shown is not None)
        rows = "; its .calls[i].result has each call's data" * bool(self.calls)
        return f". In a new script, slice or filter recall({self.run_id!r}){' and '.join(parts)}{rows}"

    def _advice(self) -> str:
        if not self.recorded or not any(call.outcome in ("ok", "unknown") for call in self.calls):
            return ""
        if not any(call.writes for call in self.calls):
            return f'To reuse these results, pass resume="{self.run_id}" with the fixed script.'
        return (
            f'To go on without repeating these calls, pass resume="{self.run_id}" with the fixed script, '
            "or with only edits:\n<<<<<<< SEARCH\nold text\n=======\nnew text\n>>>>>>> REPLACE"
        )

    def _last_line(self) -> str:
        notes = list(self.notes)
        if replayed := sum(call.replayed for call in self.calls):
            notes.insert(0, f"{replayed} replayed, not resent")
        if not self.error and (missed := Counter(c.outcome for c in self.calls if c.outcome != "ok")):
            notes.insert(0, ", ".join(f"{count} {_HEADINGS[outcome].lower()}" for outcome, count in missed.items()))
        notes_text = " ".join("".join(f"; {note}" for note in dict.fromkeys(notes)).split())[:NOTES_CHARS]
        return f"[run {self.run_id}: {count(len(self.calls), 'call')}, {self.seconds:.1f}s{notes_text}]"


def failure_text(failure: Failure, stderr: str, hint: str) -> str:
    lines = [f"stderr: {cut(stderr.strip(), 800)}"] if stderr.strip() else []
    lines += [f"line {number}: {source.strip()[:200]}" for number, source in failure.frames[-4:]]
    lines.append(cut(failure.message, 1500))
    lines += [f"Hint: {cut(text, 1200)}" for text in (failure.hint, hint) if text]
    return "\n".join(lines)


def call_list(calls: Sequence[CallRecord]) -> str:
    """The calls by outcome and tool. Writes, and calls that did not complete, show some of their arguments."""
    groups: dict[str, dict[str, list[CallRecord]]] = {outcome: {} for outcome in _HEADINGS}
    for call in calls:
        groups[call.outcome].setdefault(call.tool, []).append(call)
    present = {outcome: tools for outcome, tools in groups.items() if tools}
    lines = []
    for outcome, tools in present.items():
        room = CALL_LIST_CHARS // len(present) - 50
        # Writes first: they are what the model must not lose sight of.
        ordered = sorted(tools.values(), key=lambda group: not group[0].writes)
        parts = [_summary(group, detailed=outcome != "ok" or group[0].writes) for group in ordered]
        if sum(len(part) + 2 for part in parts) > room:
            parts = [_summary(group, detailed=False) for group in ordered]
        shown = 0
        while shown < len(parts) and (room := room - len(parts[shown]) - 2) >= 0:
            shown += 1
        rest = [f"{sum(map(len, ordered[shown:]))} more"] if shown < len(parts) else []
        lines.append(f"{_HEADINGS[outcome]}: {'; '.join(parts[:shown] + rest)}")
    return "\n".join(lines)


def _summary(calls: list[CallRecord], *, detailed: bool) -> str:
    text = f"{calls[0].tool[:100]} x{len(calls)}"
    if not detailed:
        return text
    arguments = " ".join(clip(call.arguments_json[:400].decode(errors="ignore"), 80) for call in calls[:3])
    reason = f" ({clip(calls[0].error, 120)})" if calls[0].error else ""
    return f"{text} {arguments}{' …' * (len(calls) > 3)}{reason}"
