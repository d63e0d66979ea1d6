"""Whether an attempt succeeded, from its answer and from the calls that the gateway recorded."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from benchmarks.agent.tasks import ExpectedCall, Task

# Digits that are part of a name, as in "o17" or "SKU-017", are no number.
_NUMBER = re.compile(r"(?<![\w.])(?<![^\W\d]-)-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


@dataclass(frozen=True)
class MadeCall:
    tool: str
    arguments: dict[str, Any]
    outcome: str


def fault(task: Task, answer: str, calls: Sequence[MadeCall]) -> str:
    """Why the attempt failed, or "" if it succeeded."""
    if not any(call.outcome == "ok" for call in calls):
        return "no tool call succeeded"
    missing, others = _pair(task.calls, calls)
    if missing:
        return f"missing {len(missing)} of {len(task.calls)} calls, such as {_spell(missing[0])}"
    for call in others:
        if call.outcome in ("ok", "unknown") and any(fnmatchcase(call.tool, pattern) for pattern in task.only):
            return f"unwanted call {_spell(call)}"
    if absent := [phrase for phrase in task.answer if not _says(answer, phrase)]:
        return f"the answer lacks {absent[0]!r}"
    if present := [phrase for phrase in task.wrong if _says(answer, phrase)]:
        return f"the answer has {present[0]!r}"
    return ""


def _says(answer: str, phrase: str | float) -> bool:
    if isinstance(phrase, str):
        words = r"\s+".join(map(re.escape, phrase.split()))
        return bool(re.search(rf"(?<![a-z0-9]){words}(?![a-z0-9])", answer, re.IGNORECASE))
    return any(Decimal(number.replace(",", "")) == Decimal(str(phrase)) for number in _NUMBER.findall(answer))


def _pair(expected: Sequence[ExpectedCall], calls: Sequence[MadeCall]) -> tuple[list[ExpectedCall], list[MadeCall]]:
    """What is left of each side when as many expected calls as can be have a successful call of their own."""
    fitting = [
        [n for n, c in enumerate(calls) if (c.outcome, c.tool) == ("ok", e.tool) and _holds(c.arguments, e.arguments)]
        for e in expected
    ]
    holders: dict[int, int] = {}

    # A loose expectation may hold the one call that a strict one needs, so holders are asked to move on.
    def place(wanted: int, tried: set[int]) -> bool:
        for n in sorted(fitting[wanted], key=holders.__contains__):
            if n not in tried:
                tried.add(n)
                if n not in holders or place(holders[n], tried):
                    holders[n] = wanted
                    return True
        return False

    missing = [call for wanted, call in enumerate(expected) if not place(wanted, set())]
    return missing, [call for n, call in enumerate(calls) if n not in holders]


def _holds(value: Any, expected: Any) -> bool:
    """JSON equality, except that objects may have more keys than expected."""
    if isinstance(expected, dict):
        return isinstance(value, dict) and all(k in value and _holds(value[k], v) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(value, list) and len(value) == len(expected) and all(map(_holds, value, expected))
    return value == expected and isinstance(value, bool) == isinstance(expected, bool)


def _spell(call: ExpectedCall | MadeCall) -> str:
    return f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)[:200]}"
