"""The message that `notifyUrl` gets when a question waits. It never holds a call's arguments."""

import asyncio
import html
import logging

from mcp_codemode.calls.approvals.hidden_characters import escaped_line
from mcp_codemode.calls.approvals.question import Question
from mcp_codemode.common.budgets import clip, count
from mcp_codemode.common.callers import CONFIGURED_PREFIX, Identity
from mcp_codemode.common.models import Json

logger = logging.getLogger(__name__)

SEND_SECONDS = 10
MAX_TOOLS = 10
NAME_CHARS = 100


async def notify(url: str, question: Question, caller: Identity, link: str) -> None:
    """Post the message once. A failure is logged, and the question waits all the same."""
    import httpx2  # A gateway with no webhook and no remote server never needs this.

    from mcp_codemode.upstreams.http import cause_of, open_pool

    try:
        async with (
            asyncio.timeout(SEND_SECONDS),
            open_pool(None) as client,
            client.stream("POST", url, json=_message(question, caller, link)) as response,
        ):
            problem = None if response.is_success else f"it answered HTTP {response.status_code}"
    except TimeoutError:
        problem = f"it did not answer within {SEND_SECONDS} s"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        problem = cause_of(error)
    if problem:
        logger.warning("codemode.http.notifyUrl was not told of run %s's question: %s", question.run_id, problem)


def _message(question: Question, caller: Identity, link: str) -> Json:
    """Chat services show `text`. The other fields are for programs."""
    name = caller.name.removeprefix(CONFIGURED_PREFIX)
    tools = question.tools[:MAX_TOOLS]
    needs = "a second person's approval" if question.needs_second_person else "approval"
    calls = f"{count(len(question.calls), 'call')} to {', '.join(map(_as_code, tools))}"
    return {
        "text": f"A run of {_as_code(caller.display_name or name)} needs {needs} for {calls}: {link}",
        "url": link,
        "caller": name,
        "run_id": question.run_id,
        "tools": tools,
        "calls": len(question.calls),
        "second_person": question.needs_second_person,
    }


def _as_code(name: str) -> str:
    """Quote a name, so that neither Markdown nor Slack's markup can make a link or a mention of it."""
    text = escaped_line(clip(name, NAME_CHARS)).replace("`", "'")
    return f"`{html.escape(text, quote=False)}`"
