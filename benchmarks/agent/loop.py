"""The agent loop: one task, in one mode. Both modes get the same instructions and the same treatment."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessage

from benchmarks.agent.judge import MadeCall, fault
from benchmarks.agent.modes import MODES, CodeMode, Json, JsonMode
from benchmarks.agent.tasks import BenchmarkError, Task
from mcp_codemode.config import Config

INSTRUCTIONS = "Use the tools to do the task. Do not ask questions. When you are done, reply with a short answer."


@dataclass(frozen=True)
class Model:
    client: openai.AsyncOpenAI
    name: str
    request: Json
    """More fields for every request, such as `temperature`."""
    max_turns: int


@dataclass
class Attempt:
    task: str
    mode: str
    status: str = "error"
    """`passed` or `failed`; `error` when the endpoint or a server, and not the model, ended the attempt."""
    reason: str = ""
    answer: str = ""
    model_calls: int = 0
    tool_calls: list[MadeCall] = field(default_factory=list)
    input_tokens: int | None = 0
    """None, like the other counts of tokens, once a reply has come without them."""
    cached_tokens: int | None = 0
    output_tokens: int | None = 0
    seconds: float = 0
    messages: list[Json] = field(default_factory=list)


async def attempt(model: Model, task: Task, config: Config, mode: str) -> Attempt:
    record = Attempt(task.id, mode)
    async with MODES[mode](config) as toolbox:
        try:
            tools = await toolbox.prepare(task.setup)
            started = time.perf_counter()
            try:
                gave_up = await _converse(model, task, tools, toolbox, record)
            finally:
                record.seconds = time.perf_counter() - started
                record.tool_calls = await toolbox.calls()
        except BenchmarkError as error:
            record.reason = str(error)
        else:
            record.reason = gave_up or fault(task, record.answer, record.tool_calls)
            record.status = "failed" if record.reason else "passed"
    return record


async def _converse(model: Model, task: Task, tools: list[Json], toolbox: CodeMode | JsonMode, record: Attempt) -> str:
    """Talk until the model answers. Returns why it did not, or ""."""
    names = [tool["name"] for tool in tools]
    record.messages += [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task.prompt}]
    for _ in range(model.max_turns):
        message, cut_off = await _ask(model, tools, record)
        # Fields that an endpoint adds, such as reasoning, go back to it: some refuse a history without them.
        record.messages.append(reply := message.model_dump(exclude_none=True, warnings=False) | {"role": "assistant"})
        if not message.tool_calls:
            record.answer = str(message.content or "")
            return "the reply was cut off at its token limit" if cut_off else ""
        texts = await asyncio.gather(*(_answer(call["function"], names, toolbox) for call in reply["tool_calls"]))
        for call, text in zip(reply["tool_calls"], texts, strict=True):
            record.messages.append({"role": "tool", "tool_call_id": call.get("id", ""), "content": text})
    return f"no answer in {model.max_turns} model calls"


async def _ask(model: Model, tools: list[Json], record: Attempt) -> tuple[ChatCompletionMessage, bool]:
    """The model's next message, and whether it ran out of tokens."""
    record.model_calls += 1
    try:
        completion = await model.client.chat.completions.create(
            model=model.name,
            messages=record.messages,
            tools=[{"type": "function", "function": tool} for tool in tools],
            extra_body=model.request,
        )
    except openai.APIStatusError as error:
        # The SDK's own message drops a cause that is not in OpenAI's shape. Some endpoints quote a refused key.
        cause = error.response.text.replace(model.client.api_key, "[key]")[:500]
        raise BenchmarkError(f"the endpoint answered {error.status_code}: {cause}") from None
    except (openai.APIError, json.JSONDecodeError) as error:
        raise BenchmarkError(f"the endpoint failed: {str(error)[:500]}") from None
    # The SDK hands over whatever came with a 200, without checking it.
    choices = getattr(completion, "choices", None)
    message = getattr(choices[0], "message", None) if choices else None
    if not isinstance(message, ChatCompletionMessage) or not all(
        getattr(call, "function", None) for call in message.tool_calls or ()
    ):
        raise BenchmarkError(f"the endpoint's reply is not a chat completion: {str(completion)[:500]}")
    _count(completion.usage, record)
    return message, choices[0].finish_reason == "length"


def _count(usage: Any, record: Attempt) -> None:
    if usage is None or None in (usage.prompt_tokens, usage.completion_tokens, record.input_tokens):
        record.input_tokens = record.cached_tokens = record.output_tokens = None
        return
    record.input_tokens += usage.prompt_tokens
    record.cached_tokens += getattr(usage.prompt_tokens_details, "cached_tokens", None) or 0
    record.output_tokens += usage.completion_tokens


async def _answer(function: Json, names: list[str], toolbox: CodeMode | JsonMode) -> str:
    """The result of one requested call. A model's mistake goes back to it as text, so that it can try again."""
    given = function.get("arguments") or "{}"
    text = given if isinstance(given, str) else json.dumps(given)
    try:
        arguments = json.loads(text)
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()  # Python reads NaN and half an emoji.
    except (ValueError, RecursionError) as error:
        arguments, problem = None, f"are not valid JSON ({error})"
    else:
        problem = "must be a JSON object"
    if not isinstance(arguments, dict):
        # Many endpoints parse the history, and would refuse every later request.
        function["arguments"] = "{}"
        return f"Error: the arguments {problem}. Nothing ran. You sent: {text[:1000]!a}"
    function["arguments"] = text
    if (name := function.get("name")) not in names:
        return f"Error: there is no tool {name!r}. The tools are: {', '.join(names)[:1000]}."
    return await toolbox.call(name, arguments)
