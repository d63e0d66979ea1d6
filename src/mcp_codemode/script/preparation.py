"""From the text that the model sent to the script that it meant. Code that is valid as sent stays as it is."""

import ast
import asyncio
from dataclasses import dataclass, replace

from codemode_sandbox import Sandbox
from mcp_codemode.script import repair
from mcp_codemode.script.grammar import Mistake
from mcp_codemode.script.repair import Reading
from mcp_codemode.script.survey import Survey
from mcp_codemode.script.syntax import MAX_LOCAL_CHARS, Verdict, accepted_here, judge

ANY_NAME = "*"


@dataclass(frozen=True)
class Script:
    code: str
    repairs: tuple[str, ...]
    tree: ast.Module | None
    """None if it has none, or if it is too large or too deep to check."""
    mistake: Mistake | None
    survey: Survey
    packages: frozenset[str] = frozenset()
    """The libraries and the user's own packages, by top-level name."""

    @property
    def bound_names(self) -> set[str]:
        """What it binds at module level, with `ANY_NAME` if its tree does not show all of that."""
        is_open = not self.tree or self.survey.star_imports or not self.survey.is_traceable
        return self.survey.module_names | {ANY_NAME} if is_open else self.survey.module_names

    @property
    def free_names(self) -> set[str]:
        """What it reads, but neither binds nor finds predefined."""
        return self.survey.free_names


async def prepare(code: str, sandbox: Sandbox) -> Script:
    """Repair and parse. A syntax error is part of the result."""
    return replace(await _read(code, sandbox), packages=sandbox.packages)


async def _read(code: str, sandbox: Sandbox) -> Script:
    sent = Reading(code)
    verdict = accepted_here(code)
    if verdict and not repair.swallows_code(code):
        return _script(sent, verdict)
    found = await asyncio.to_thread(repair.readings, code) if len(code) > MAX_LOCAL_CHARS else repair.readings(code)
    readings = [reading for reading in found if reading != sent]
    if not verdict and not (readings and repair.is_mangled(code)):
        (verdict,) = await judge([code], sandbox)
    if verdict and not readings:
        return _script(sent, verdict)

    verdicts = await judge([reading.code for reading in readings], sandbox)
    index = 0 if verdicts[-1].mistake else len(verdicts) - 1  # The first valid one, or else the likeliest.
    meant = _script(readings[index], verdicts[index])
    if not verdict or verdict.mistake:
        return meant
    as_sent = _script(sent, verdict)
    return meant if repair.swallows_code(code) and _has_more_code(meant, as_sent) else as_sent


def _script(reading: Reading, verdict: Verdict) -> Script:
    return Script(reading.code, reading.repairs, verdict.tree, verdict.mistake, Survey(verdict.tree))


def _has_more_code(meant: Script, sent: Script) -> bool:
    """Whether a line that is valid as sent is so only because its comment hides the rest of the script."""
    if repair.swallows_statement(sent.code):
        return True
    if meant.mistake or not meant.tree or not sent.tree:
        return bool(meant.mistake and sent.tree and not sent.tree.body)
    # In `# split on \nthen` the last word parses too, but means nothing.
    return any(
        not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Name) and node.value.id in meant.free_names)
        for node in meant.tree.body[len(sent.tree.body) :]
    ) or (len(meant.tree.body) == len(sent.tree.body) and meant.survey.size > sent.survey.size)
