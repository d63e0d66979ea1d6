"""Picks the reading of a script that is valid in the sandbox, whose Python may be newer than the gateway's."""

import ast
import inspect
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from codemode_sandbox import Clock, Job, Reply, Sandbox
from mcp_codemode import jsonio
from mcp_codemode.script import grammar

MAX_LOCAL_CHARS = 50_000
"""Parsing holds the interpreter's lock, so longer code is parsed in the sandbox, where it stalls no other run."""
MAX_NODES = 50_000
JUDGE_SECONDS = 20

_JUDGE = f"""
verdicts = []
for code in call_tool("gateway", "readings"):
    tree, mistake = parse(code)
    verdicts.append([tree and to_rows(tree, {MAX_NODES}), mistake])
    if not mistake:
        break
verdicts
"""


class Verdict(NamedTuple):
    """With neither a tree nor a mistake, the code is too much to judge, and running it will tell."""

    tree: ast.Module | None = None
    mistake: grammar.Mistake | None = None


def accepted_here(code: str) -> Verdict | None:
    """The verdict, if the gateway's own Python finds the code valid."""
    if len(code) <= MAX_LOCAL_CHARS:
        tree, mistake = grammar.parse(code)
        if tree and not mistake:
            return Verdict(tree)
    return None


async def judge(codes: Sequence[str], sandbox: Sandbox) -> list[Verdict]:
    """The verdict on each text, up to the first that has no mistake."""
    if verdict := accepted_here(codes[0]):
        return [verdict]
    reply = Reply(jsonio.dumps(codes))
    outcome = await sandbox.run(Job(_judge_script(), lambda *_: reply, Clock(JUDGE_SECONDS)))
    if outcome.failure or not outcome.value:
        return [Verdict()]
    return [
        Verdict(rows and grammar.from_rows(rows), mistake and tuple(mistake))
        for rows, mistake in jsonio.loads(outcome.value)
    ]


@cache
def _judge_script() -> str:
    return inspect.getsource(grammar) + _JUDGE
