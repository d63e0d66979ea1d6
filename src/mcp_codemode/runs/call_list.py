"""Lists a run's calls for the model, by outcome, tool and error. Calls that do not fit are counted, never dropped."""

import re
from collections.abc import Sequence

from mcp_codemode.common.budgets import CALL_LIST_CHARS, clip, count
from mcp_codemode.store.records import CallRecord

HEADINGS = {
    "ok": "Completed",
    "failed": "Failed",
    "denied": "Denied",
    "unknown": "Outcome unknown",
    "held": "Held",
    "pending": "In progress",
}
ERRORS_SHOWN = 4
"""How many different errors are shown for one tool and outcome. The commonest come first."""
ARGUMENTS_SHOWN = 3
"""How many calls with one error show their arguments."""
ERROR_CHARS = 120
RESERVED_CHARS = 60
"""The room in each line for its heading, and for the count of calls that are not listed."""

_PARTIAL = "This list may be partial: part of the run's record is lost, so more calls may have been sent."
_SEPARATOR = "; "
_LINK = re.compile(r"https?://\S{1,200}(?!\S)")

_Group = list[CallRecord]
"""Calls of one tool with one outcome."""


def call_list(calls: Sequence[CallRecord], *, running: bool = False, partial: bool = False) -> str:
    """Return one line for each outcome."""
    by_outcome = _group_by_outcome(calls, running)
    lines = []
    for outcome, groups in by_outcome.items():
        # Writes come first, because they are what the model must not lose sight of.
        groups.sort(key=lambda group: not group[0].writes)
        max_chars = CALL_LIST_CHARS // len(by_outcome) - RESERVED_CHARS
        lines.append(f"{HEADINGS[outcome]}: {_fit(groups, max_chars)}")
    if partial:
        lines.append(_PARTIAL)
    return "\n".join(lines)


def _group_by_outcome(calls: Sequence[CallRecord], running: bool) -> dict[str, list[_Group]]:
    """Return the groups of each outcome that occurs, in the order of `HEADINGS`."""
    by_outcome: dict[str, dict[str, _Group]] = {outcome: {} for outcome in HEADINGS}
    for call in calls:
        if call.starts_script and call.outcome == "ok":  # The saved script's own calls say what it did.
            continue
        outcome = "pending" if running and call.in_progress else call.outcome
        by_outcome[outcome].setdefault(call.tool, []).append(call)
    return {outcome: list(by_tool.values()) for outcome, by_tool in by_outcome.items() if by_tool}


def _fit(groups: list[_Group], max_chars: int) -> str:
    """Describe the groups in as much detail as fits."""
    for describe in (_with_arguments, _without_arguments, _tally):
        parts = [describe(group) for group in groups]
        if sum(len(part) + len(_SEPARATOR) for part in parts) <= max_chars:
            return _SEPARATOR.join(parts)

    # Not even the tallies fit, so list the first few and count the rest.
    shown = []
    for part in parts:
        max_chars -= len(part) + len(_SEPARATOR)
        if max_chars < 0:
            break
        shown.append(part)
    unlisted = sum(len(group) for group in groups[len(shown) :])
    return _SEPARATOR.join([*shown, f"{count(unlisted, 'more call')} not listed"])


def _with_arguments(group: _Group) -> str:
    is_completed_read = group[0].outcome == "ok" and not group[0].writes
    return _by_error(group, show_arguments=not is_completed_read)


def _without_arguments(group: _Group) -> str:
    return _by_error(group, show_arguments=False)


def _by_error(group: _Group, *, show_arguments: bool) -> str:
    by_error: dict[str, list[CallRecord]] = {}
    for call in group:
        by_error.setdefault(call.error, []).append(call)
    commonest_first = sorted(by_error.values(), key=len, reverse=True)

    parts = [_with_one_error(calls, show_arguments) for calls in commonest_first[:ERRORS_SHOWN]]
    rare = commonest_first[ERRORS_SHOWN:]
    if rare:
        rare_calls = [call for calls in rare for call in calls]
        parts.append(f"{_tally(rare_calls)} ({count(len(rare), 'other cause')})")
    return _SEPARATOR.join(parts)


def _with_one_error(calls: list[CallRecord], show_arguments: bool) -> str:
    words = [_tally(calls)]
    if show_arguments:
        for call in calls[:ARGUMENTS_SHOWN]:
            words.append(clip(call.arguments_json[:400].decode(errors="ignore"), 80))
        if len(calls) > ARGUMENTS_SHOWN:
            words.append("…")
    if calls[0].error:
        words.append(f"({_start_of(calls[0].error)})")
    return " ".join(word for word in words if word)


def _start_of(error: str) -> str:
    """Clip an error, but not inside a link, which the model may pass on to its user."""
    for link in _LINK.finditer(error):
        if link.start() >= ERROR_CHARS:
            break
        if link.end() >= ERROR_CHARS:
            return clip(error, link.end() + len(" …"))
    return clip(error, ERROR_CHARS)


def _tally(calls: list[CallRecord]) -> str:
    return f"{clip(calls[0].tool, 100)} x{len(calls)}"
