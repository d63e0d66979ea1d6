"""Follows a request that the server answers with a task, until the task has a result.

There are two forms of task. In protocol 2025-11-25, the task is nested in the result, and `tasks/result` gives both its
questions and its result. In the later tasks extension, the result is the task, and `tasks/get` gives both.
"""

import asyncio
from contextlib import suppress

from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Json, UserChannel
from mcp_codemode.upstreams import slowdown
from mcp_codemode.upstreams.base import ConnectionLost
from mcp_codemode.upstreams.mcp.errors import RpcError
from mcp_codemode.upstreams.mcp.session import McpSession
from mcp_codemode.upstreams.mcp.wire import McpResponse, as_response

_POLL_SECONDS = 1.0
_SHORTEST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 10.0
_CANCEL_SECONDS = 0.5
_QUOTED_CHARS = 40


def requires_task(definition: Json | None) -> bool:
    """Whether a tool's definition says that it can be called only as a task."""
    if not definition:
        return False
    execution = definition.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


async def request_to_completion(
    session: McpSession, method: str, params: Json, user_channel: UserChannel
) -> McpResponse:
    """Make a request. If the server answers with a task, whether or not we asked for one, return that task's result."""
    response = await session.request(method, params, user_channel)
    payload = response.payload
    is_complete = payload.result_type in (None, "complete")
    if is_complete and not payload.task and not payload.task_id:
        return response

    task = _task_in(response, is_complete=is_complete)
    if task is not None:
        return await _TaskFollower(session, task, user_channel).follow()
    if is_complete:
        return response
    kind = str(payload.result_type)[:_QUOTED_CHARS]
    raise CallError(f"the server answered with a {kind!r} result, which the gateway cannot follow", "unknown")


def _task_in(response: McpResponse, *, is_complete: bool) -> Json | None:
    task = response.parsed()
    if isinstance(task.get("task"), dict):
        task = task["task"]
    elif is_complete and (response.payload.content or response.payload.structured_content):
        return None  # It is an ordinary result that happens to have a member named like a task's.
    return task if "taskId" in task else None


class _TaskFollower:
    """Polls one task, relays its questions, and fetches its result."""

    def __init__(self, session: McpSession, task: Json, user_channel: UserChannel) -> None:
        self._session = session
        self._user_channel = user_channel
        self._task = task
        """The latest state of the task."""
        self._id_params = {"taskId": task["taskId"]}
        self._is_extension = task.get("resultType") == "task"
        self._answered_questions: set[str] = set()

    async def follow(self) -> McpResponse:
        """Return the task's result. Cancelling this cancels the task. Raises `CallError`."""
        try:
            await self._wait_until_finished()
            return await self._fetch_result()
        except asyncio.CancelledError:
            await self._cancel()
            raise
        except CallError as error:
            raise self._as_error_of_call(error) from None

    async def _wait_until_finished(self) -> None:
        # In the extension, the first response has only the task's status, without its questions or its error.
        if self._is_extension and self._task.get("status") != "working" and "result" not in self._task:
            await self._poll()
        while self._is_unfinished():
            await self._answer_new_questions()
            await asyncio.sleep(self._poll_interval())
            await self._poll()

    def _is_unfinished(self) -> bool:
        status = self._task.get("status")
        return status == "working" or (self._is_extension and status == "input_required")

    async def _poll(self) -> None:
        response = await self._request("tasks/get", self._id_params)
        self._task = response.parsed()

    def _poll_interval(self) -> float:
        milliseconds = self._task.get("pollIntervalMs", self._task.get("pollInterval"))
        seconds = _POLL_SECONDS
        if isinstance(milliseconds, int | float) and milliseconds >= 0:
            seconds = milliseconds / 1000
        return min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)

    async def _answer_new_questions(self) -> None:
        questions = self._task.get("inputRequests")
        if not isinstance(questions, dict):
            return
        # A task may still list a question after its answer was sent.
        unanswered = {key: question for key, question in questions.items() if key not in self._answered_questions}
        if not unanswered:
            return
        self._answered_questions.update(unanswered)
        answers = await self._session.answer_all(unanswered, self._user_channel)
        await self._request("tasks/update", self._id_params | {"inputResponses": answers})

    async def _fetch_result(self) -> McpResponse:
        task = self._task
        if isinstance(task.get("result"), dict):
            return as_response(task["result"])
        if task.get("error") is not None:
            raise RpcError(task["error"])
        if self._is_extension:
            raise CallError(f"its task ended as {str(task.get('status'))[:_QUOTED_CHARS]!r}, with no result")
        return await self._request("tasks/result", self._id_params)

    async def _request(self, method: str, params: Json) -> McpResponse:
        """Make a request about the task, waiting out any rate limit. The call's own time limit ends the wait."""
        while True:
            try:
                return await self._session.request(method, params, self._user_channel)
            except CallError as error:
                if not slowdown.asks_to_slow_down(error, repeatable=True):
                    raise
                await asyncio.sleep(slowdown.named_wait(error.headers or {}) or _POLL_SECONDS)

    async def _cancel(self) -> None:
        with suppress(CallError, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._session.channel.request("tasks/cancel", self._id_params)

    def _as_error_of_call(self, error: CallError) -> CallError:
        """Turn an error that came up while following the task into the error of the call that started the task."""
        has_failed = self._task.get("status") == "failed"
        if has_failed and error.status is None and self._task.get("statusMessage"):
            return CallError(f"its task failed: {self._task['statusMessage']}", error.outcome, body=error.body)
        if isinstance(error, ConnectionLost):
            return ConnectionLost(str(error), delivered=True)  # The task did start.
        if not has_failed:
            error.outcome = "unknown"
        error.status = None  # The status belongs to a poll, and must not cause the call itself to be sent again.
        return error
