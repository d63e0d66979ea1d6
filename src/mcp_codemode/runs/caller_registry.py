"""Creates each caller's state at their first request, and forgets it when they have left."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from mcp_codemode.calls.policy import PolicyRules, policies_of_groups
from mcp_codemode.catalog.live_catalog import LiveCatalog
from mcp_codemode.catalog.shapes.learned_shapes import LearnedShapes
from mcp_codemode.common.callers import CONFIGURED_PREFIX, LOCAL, SIGNED_IN_PREFIX, Identity, is_team_caller
from mcp_codemode.common.memory import return_free_memory
from mcp_codemode.config.models import Caller, Config, Group, Http, Policy
from mcp_codemode.runs.callers import CallerState, RunLimiter
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.session_names import SessionNames
from mcp_codemode.runs.sessions import Sessions
from mcp_codemode.runs.worker_limit import WorkerLimit
from mcp_codemode.upstreams.account import CallerAccount
from mcp_codemode.upstreams.caller_group import CallerUpstreams

LOCAL_RUNS = 32
"""How many runs the local caller may have in progress. `http.maxRuns` limits the other callers."""
LOCAL_QUEUE = 1000
"""How many more may wait. `http.maxQueued` limits the other callers."""
FORGET_SECONDS = 60
"""How long a caller is kept after their last request, once they have no run, session or connected server."""
SWEEP_SECONDS = 5
MAX_ABSENT = 1000
"""For how many forgotten callers the gateway remembers what their next run must be told."""

_DENY_ALL = Policy(deny=("*",))


@dataclass
class _KnownCaller:
    """A caller who is in memory."""

    states: dict[Identity, CallerState]
    """One for each identity that the caller has shown. The first was made with the caller, and the rest from it."""
    upstreams: CallerUpstreams | None
    """None for the user who runs the gateway, who has the gateway's own."""
    open_requests: int = 0
    last_request: float = field(default_factory=time.monotonic)

    @property
    def first_state(self) -> CallerState:
        return next(iter(self.states.values()))

    @property
    def has_left(self) -> bool:
        if self.upstreams is None or self.upstreams.has_connections or self.open_requests:
            return False
        state = self.first_state
        if state.limiter.has_runs or state.sessions.has_interpreters:
            return False
        return time.monotonic() - self.last_request > FORGET_SECONDS


@dataclass(frozen=True)
class _Unreported:
    """What a caller who has left must still be told: which of their sessions and servers ended while idle."""

    sessions: Sessions
    stopped_servers: dict[str, float]


class CallerRegistry:
    """The callers who are using the gateway."""

    def __init__(
        self,
        config: Config,
        services: Services,
        catalog: LiveCatalog,
        server_identities: dict[str, str],
        closing: asyncio.Event,
    ) -> None:
        self.new_account: Callable[[str], CallerAccount] = CallerAccount
        self.on_forget: list[Callable[[str], None]] = []
        """Each is called with a caller's name, to drop what it keeps for them."""
        self.workers = WorkerLimit(config.codemode.http.max_workers)
        self._config = config
        self._services = services
        self._catalog = catalog
        self._server_identities = server_identities
        self._closing = closing
        self._known: dict[str, _KnownCaller] = {}
        self._absent: dict[str, _Unreported] = {}  # The one who left first is first.

    def get(self, identity: Identity) -> CallerState:
        """Return the state of a caller who has sent a request."""
        state = self.state_of(identity)
        self._known[identity.name].last_request = time.monotonic()
        return state

    def state_of(self, identity: Identity) -> CallerState:
        """Return a caller's state, which is made on first use."""
        known = self._known.get(identity.name) or self._add(identity)
        if identity not in known.states:
            known.states[identity] = replace(known.first_state, identity=identity, policy=self._new_rules(identity))
        return known.states[identity]

    @contextmanager
    def using(self, identity: Identity) -> Iterator[CallerState]:
        """Keep a caller for the length of a request."""
        state = self.get(identity)
        known = self._known[identity.name]
        known.open_requests += 1
        try:
            yield state
        finally:
            known.open_requests -= 1
            known.last_request = time.monotonic()

    def upstreams_of(self, name: str) -> CallerUpstreams | None:
        """Return the own upstreams of a team's caller who is in memory."""
        known = self._known.get(name)
        return known.upstreams if known else None

    def team_names(self) -> list[str]:
        return [name for name in self._known if is_team_caller(name)]

    def groups_of(self, identity: Identity) -> list[Group]:
        """Return a caller's groups, as the config has them now."""
        http = self._config.codemode.http
        if identity.name.startswith(SIGNED_IN_PREFIX):
            return http.groups_named(identity.groups)
        configured = _configured(http, identity.name)
        return http.groups_named(configured.groups) if configured else []

    def adopt(self, config: Config, services: Services) -> None:
        """Put a reloaded config's policies and secrets in force, in live runs too."""
        self._config = config
        self._services = services
        for name, known in self._known.items():
            for state in known.states.values():
                state.policy.adopt(config.codemode.policy, *self._own_policies(state.identity))
            if known.upstreams:
                known.upstreams.account.configured_secrets = self._configured_secrets(name)

    def expel(self, name: str) -> None:
        """Forget a caller at once. Whatever of theirs is still under way can make no further call."""
        self._absent.pop(name, None)
        if name in self._known:
            for state in self._known[name].states.values():
                state.policy.adopt(_DENY_ALL)
            self._known[name].first_state.sessions.close()
            self._forget(name)

    async def forget_those_who_left(self) -> None:
        """Do so every few seconds, until cancelled."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            left = [name for name, known in self._known.items() if known.has_left]
            for name in left:
                self._keep_unreported(name)
                self._forget(name)
            if left:
                self._services.index.drop_if_mostly_unused()
                return_free_memory()

    def close(self) -> None:
        for known in self._known.values():
            known.first_state.sessions.close()
        for absent in self._absent.values():
            absent.sessions.close()

    def _add(self, identity: Identity) -> _KnownCaller:
        name = identity.name
        services = self._services
        records = services.history.records
        absent = self._absent.pop(name, None)
        sessions = Sessions(services.sandbox, SessionNames(records, name, services.configs))
        upstreams = None
        catalog = self._catalog
        if is_team_caller(name):
            account = self.new_account(name)
            account.configured_secrets = self._configured_secrets(name)
            upstreams = services.upstreams.open_for(account)
            catalog = LiveCatalog(upstreams, share_with=self._catalog)
            if absent:
                sessions = absent.sessions
                upstreams.stopped_when_idle = absent.stopped_servers
        shapes = LearnedShapes(records, name, self._server_identities)
        limiter = self._new_limiter(name)
        workers = None if name == LOCAL else self.workers
        state = CallerState(identity, self._new_rules(identity), catalog, limiter, sessions, shapes, workers)
        self._known[name] = _KnownCaller({identity: state}, upstreams)
        return self._known[name]

    def _keep_unreported(self, name: str) -> None:
        state = self._known[name].first_state
        if not state.sessions.has_losses_to_report and not state.upstreams.stopped_when_idle:
            state.sessions.close()
            return
        self._absent[name] = _Unreported(state.sessions, state.upstreams.stopped_when_idle)
        if len(self._absent) > MAX_ABSENT:
            self._absent.pop(next(iter(self._absent))).sessions.close()

    def _forget(self, name: str) -> None:
        del self._known[name]
        self._services.upstreams.close_for(name)
        self._services.router.forget(name)
        for forget in self.on_forget:
            forget(name)

    def _new_limiter(self, name: str) -> RunLimiter:
        http = self._config.codemode.http
        if name == LOCAL:
            return RunLimiter(LOCAL_RUNS, LOCAL_QUEUE, max_background=http.max_runs, closing=self._closing)
        return RunLimiter(http.max_runs, http.max_queued, max_background=http.max_runs, closing=self._closing)

    def _new_rules(self, identity: Identity) -> PolicyRules:
        return PolicyRules(self._config.codemode.policy, *self._own_policies(identity))

    def _own_policies(self, identity: Identity) -> list[Policy]:
        """Return the policies that a caller has besides the gateway's."""
        if not is_team_caller(identity.name):
            return []
        policies = policies_of_groups(self.groups_of(identity))
        # A reload may have revoked the caller's token or groups, while its runs are still going.
        if identity.name.startswith(SIGNED_IN_PREFIX):
            return policies or [_DENY_ALL]
        configured = _configured(self._config.codemode.http, identity.name)
        if configured is None:
            return [_DENY_ALL]
        if configured.policy:
            policies.append(configured.policy)
        return policies

    def _configured_secrets(self, name: str) -> dict[str, str]:
        configured = _configured(self._config.codemode.http, name)
        return configured.secrets if configured else {}


def _configured(http: Http, name: str) -> Caller | None:
    if not name.startswith(CONFIGURED_PREFIX):
        return None
    return http.callers.get(name.removeprefix(CONFIGURED_PREFIX))
