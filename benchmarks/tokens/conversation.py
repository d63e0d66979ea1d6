"""The messages that a host would exchange with a model, and what they cost. Every mode is counted by this one rule."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tiktoken
from mcp import Client
from mcp.types import CallToolResult, TextContent, Tool

Count = Callable[[str], int]
Call = tuple[str, dict[str, Any]]

# A random id and a time would move the totals by a few tokens from run to run.
_RUN_LINE = re.compile(r"^\[run \w{8}: (\d+ calls?), \d+\.\ds", re.MULTILINE)
_TYPICAL_RUN_LINE = r"[run k3x9q2ab: \1, 0.4s"


class ExperimentError(Exception):
    """An experiment did not do its task, so its count would mean nothing."""


@dataclass(frozen=True)
class Cost:
    total: int
    """Each turn's whole input plus its output, summed over the turns."""
    turns: int
    preamble: int
    """The tool definitions and server instructions, which every turn repeats."""
    written: int
    """The model's output alone."""
    context: int
    """The conversation at its end, which is every token counted once."""


def o200k(corpus: Path | None) -> Count:
    """The tokenizer, from the corpus. Without one, tiktoken downloads it."""
    if corpus:
        os.environ["TIKTOKEN_CACHE_DIR"] = str(corpus / "tokenizer")
    encoding = tiktoken.get_encoding("o200k_base")
    return lambda text: len(encoding.encode_ordinary(text))


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True)
class Host:
    """What some connected servers offer to a model."""

    preamble: list[Any]
    clients: dict[str, Client]
    """By tool name."""

    @classmethod
    async def of(cls, clients: Sequence[Client]) -> Self:
        listed = [(tool, client) for client in clients for tool in (await client.list_tools()).tools]
        instructions = [{"role": "system", "content": c.instructions} for c in clients if c.instructions]
        return cls([[_definition(t) for t, _ in listed], *instructions], {t.name: client for t, client in listed})


class Conversation:
    def __init__(self, host: Host, question: str) -> None:
        self.host = host
        self.messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
        self._calls = 0

    async def turn(self, *calls: Call) -> list[Any]:
        """One turn in which the model issues these calls together. They are really made; returns their results."""
        numbered = dict(enumerate(calls, self._calls + 1))
        self._calls += len(calls)
        issued = [{"id": n, "name": name, "arguments": arguments} for n, (name, arguments) in numbered.items()]
        self.messages.append({"role": "assistant", "calls": issued})
        for number, (name, arguments) in numbered.items():
            result = await self.host.clients[name].call_tool(name, arguments)
            if result.is_error:
                raise ExperimentError(f"{name} failed: {_content(result)}")
            self.messages.append({"role": "tool", "id": number, "content": _content(result)})
        return [message["content"] for message in self.messages[-len(calls) :]]

    def answer(self, text: str) -> None:
        self.messages.append({"role": "assistant", "content": text})

    def has_shown(self, name: str) -> bool:
        """Whether the tools' definitions or a result have shown this name as a call or as a field."""
        read = [self.host.preamble, [message["content"] for message in self.messages if message["role"] == "tool"]]
        text = compact(read).replace("\\n", " ").replace('\\"', "'")
        return re.search(rf"(?<!\w){re.escape(name)}(\(|'?:)", text) is not None

    def cost(self, count: Count) -> Cost:
        context = preamble = sum(count(compact(part)) for part in self.host.preamble)
        total = turns = written = 0
        for message in self.messages:
            context += (size := count(compact(message)))
            if message["role"] == "assistant":
                total, turns, written = total + context, turns + 1, written + size
        return Cost(total, turns, preamble, written, context)


def _definition(tool: Tool) -> dict[str, Any]:
    """What model APIs take: no output schema and no annotations."""
    return {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}


def _content(result: CallToolResult) -> Any:
    """The result once, at its leanest: JSON is embedded as JSON, so that neither indents nor escapes are charged."""
    values = [_parsed(block.text) for block in result.content if isinstance(block, TextContent)]
    return values[0] if len(values) == 1 else values


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _RUN_LINE.sub(_TYPICAL_RUN_LINE, text)
