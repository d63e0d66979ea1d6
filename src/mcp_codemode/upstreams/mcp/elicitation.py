"""Relays a server's questions (elicitations) to the user. A link that no host shows is put in the run's reply."""

import logging
import re
from typing import Any

from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Json, UserChannel

logger = logging.getLogger(__name__)

URL_REQUIRED = -32042
"""The error code by which a server says that the user must first open some links."""
_MAX_LINKS = 3
_WEB_LINK = re.compile(r"https?://\S{1,4000}", re.IGNORECASE)


async def relay(server: str, question: Json, user_channel: UserChannel | None) -> Json:
    """Put a question to the channel's user, and return the answer. If nobody can be asked, decline."""
    if question.get("mode") != "url":
        return await _ask(server, question, user_channel, mode="form")
    if not _is_web_link(question.get("url")):
        logger.warning("%s: it asked the user to open something that is not a web link", server)
        return {"action": "decline"}
    answer = await _ask(server, question, user_channel, mode="url")
    if answer.get("action") != "accept":
        _keep_link_for_reply(server, question, user_channel)
    return answer


async def relay_required_links(server: str, data: Any, user_channel: UserChannel) -> CallError | None:
    """Show the user the links in the data of a `URL_REQUIRED` error, and return the error that the script should see.

    Return None if the data holds no web link.
    """
    links = _links_in(data)
    if not links:
        return None
    unopened = []
    for link in links:
        answer = await relay(server, link | {"mode": "url"}, user_channel)
        if answer.get("action") != "accept":
            unopened.append(link["url"])
    need = "finish at the link that they were shown"
    if unopened:
        need = f"open {' and '.join(unopened)} and finish there"
    return CallError(f"Not done: {server} first needs the user to {need}. Once they have, resume this run.", body=data)


def with_defaults(answer: Json, question: Json) -> Json:
    """Return an accepted form with the defaults of its empty fields filled in, which the protocol asks of a client."""
    if answer.get("action") != "accept":
        return answer
    match question:
        case {"requestedSchema": {"properties": dict(fields)}}:
            content = {}
            for name, field in fields.items():
                if isinstance(field, dict) and "default" in field:
                    content[name] = field["default"]
            content |= answer.get("content") or {}
            return answer | {"content": content}
    return answer


async def _ask(server: str, question: Json, user_channel: UserChannel | None, *, mode: str) -> Json:
    if user_channel is None or user_channel.elicit is None or mode not in user_channel.modes:
        return {"action": "decline"}
    try:
        return await user_channel.elicit(question)
    except Exception as error:
        logger.warning("%s: its question could not be put to the user: %s", server, error)
        return {"action": "cancel"}


def _keep_link_for_reply(server: str, question: Json, user_channel: UserChannel | None) -> None:
    reason = clip(str(question.get("message")), 200)
    line = f"{server} asks the user to open a link ({reason}): {question['url']}"
    if user_channel and len(user_channel.links) < _MAX_LINKS:
        user_channel.links[question["url"]] = line
    else:
        logger.warning("%s", line)


def _links_in(data: Any) -> list[Json]:
    match data:
        case {"elicitations": list(questions)}:
            links = [link for link in questions if isinstance(link, dict) and _is_web_link(link.get("url"))]
            return links[:_MAX_LINKS]
    return []


def _is_web_link(url: object) -> bool:
    return isinstance(url, str) and url.isprintable() and _WEB_LINK.fullmatch(url) is not None
