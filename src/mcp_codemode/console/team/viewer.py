"""Who is visiting the team's console, and the rules for what they may see and answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from mcp_codemode.calls.approvals.question import Answer
from mcp_codemode.common.callers import CONFIGURED_PREFIX, Identity
from mcp_codemode.console.team.sessions import ConsoleSession

_REFUSALS: tuple[Answer, ...] = ("no", "never")
_FOR_THESE_CALLS: tuple[Answer, ...] = ("once", *_REFUSALS)
"""Only the caller may approve calls that they have not seen."""


@dataclass(frozen=True)
class Viewer:
    """A visitor who has signed in, with the roles that the config gives their groups now."""

    session: ConsoleSession
    is_approver: bool
    is_admin: bool

    @property
    def identity(self) -> Identity:
        return self.session.identity

    @property
    def name(self) -> str:
        return self.session.identity.name

    def may_see(self, caller: str) -> bool:
        """Whether the visitor may see a caller's runs and allowances, and stop or take back those."""
        return self.is_admin or caller == self.name

    def may_see_question(self, caller: str, *, needs_second_person: bool) -> bool:
        return self.may_see(caller) or (self.is_approver and needs_second_person)

    def answers_for(self, caller: str, *, needs_second_person: bool) -> Sequence[Answer]:
        if not self.may_see_question(caller, needs_second_person=needs_second_person):
            return ()
        is_own = caller == self.name
        if needs_second_person:
            return _FOR_THESE_CALLS if self.is_approver and not is_own else _REFUSALS
        if not is_own:
            return _FOR_THESE_CALLS
        if caller.startswith(CONFIGURED_PREFIX):  # The program that asks has this token, and could answer itself.
            return _REFUSALS
        return get_args(Answer)
