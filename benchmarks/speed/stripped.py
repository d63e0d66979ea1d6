"""The gateway without repair, pre-flight, learning and recording, to measure what they cost. Never for real use."""

from typing import Any
from unittest.mock import patch

from mcp_codemode.cli import main
from mcp_codemode.script.preparation import Script
from mcp_codemode.script.survey import Survey


async def _nothing(*_: Any, **__: Any) -> None:
    return None


_EMPTY = Survey(None)


async def _as_sent(code: str, _: object) -> Script:
    return Script(code, (), None, None, _EMPTY)


for target, replacement in {
    "runs.run.prepare": _as_sent,
    "script.preflight.servers_called": lambda *_: set(),
    "script.preflight.check": lambda *_: [],
    "shapes.learning.Shapes.learn": lambda *_: None,
    "runs.history.take_abandoned": _nothing,
    "store.journal.Journal.announce": _nothing,
    "store.journal.Journal.settle": lambda _, call, outcome, *__, **___: setattr(call, "outcome", outcome),
    "store.journal.Journal.finish": _nothing,
}.items():
    patch(f"mcp_codemode.{target}", replacement).start()
main()
