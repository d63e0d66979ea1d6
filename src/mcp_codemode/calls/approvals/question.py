"""A request for the user's approval, and the answers to it."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple

import msgspec

from mcp_codemode.common import jsonio
from mcp_codemode.common.callers import Identity
from mcp_codemode.common.models import Json

Answer = Literal["once", "run", "always", "no", "never"]
"""The user's answer. These strings are stored.

"once" and "no" cover the calls in the question. "run" and "never" cover their tools for the rest of the run. "always"
allows their tools in later runs too, and only the console offers it.
"""

Topic = Literal["calls", "save_script", "changed_credentials"]
"""What is asked: whether to send calls, to save a script, or to resume after a server's credentials have changed."""

Suggestion = Literal["allow_the_rest", "refuse_the_rest"]
"""What a form offers to a user who keeps giving the same answer."""


class PendingCall(NamedTuple):
    """A call that waits for approval. It is stored by position."""

    tool: str
    """`server.tool`, in original names."""
    arguments: Json


class Question(msgspec.Struct, frozen=True):
    """One or more calls of a run, which the user approves or refuses together.

    The fields up to `expires` are stored by name. The others stay in the gateway that asks.
    """

    id: str
    run_id: str
    caller: str
    config: str
    calls: list[PendingCall]
    expires: float

    topic: Topic = "calls"
    needs_second_person: bool = False
    suggestion: Suggestion | None = None
    servers: Mapping[str, str] = {}
    """The tools that an answer may cover beyond these calls, each with the identity of its server."""
    stored_text: bytes | None = None
    """For a question that was read from the store, its bytes there. Other releases spell the same JSON differently."""

    @property
    def tools(self) -> list[str]:
        """The tools of its calls, each once."""
        return list(dict.fromkeys(tool for tool, _ in self.calls))

    @property
    def text(self) -> bytes:
        """The question as the store holds it."""
        if self.stored_text is not None:
            return self.stored_text
        stored = {
            "id": self.id,
            "run_id": self.run_id,
            "caller": self.caller,
            "config": self.config,
            "calls": self.calls,
            "expires": msgspec.Raw(json.dumps(self.expires)),  # It may be infinity, which `jsonio` would write as null.
        }
        return jsonio.dumps(stored)

    @property
    def digest(self) -> str:
        """An answer names this digest, so that it approves only what the user was shown."""
        return hashlib.sha256(self.text).hexdigest()


def read_question(text: bytes) -> Question:
    """Return the question that a store holds as `text`. Raises `ValueError` or `TypeError` if that is damaged."""
    return msgspec.structs.replace(msgspec.convert(jsonio.loads(text), Question), stored_text=text)


class GivenAnswer(NamedTuple):
    """An answer, and who gave it."""

    answer: Answer
    by: Identity


class QuestionUnseen(Exception):
    """No console tab showed the question in time, and nobody answered it in a terminal."""


Ask = Callable[[Question], Awaitable[Answer]]
"""Puts a question directly to the user, and waits for the answer."""


def is_refusal(answer: Answer) -> bool:
    return answer in ("no", "never")
