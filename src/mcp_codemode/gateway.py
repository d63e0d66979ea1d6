"""Builds a gateway's parts from a config and runs them. `Gateway` offers that as a library."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Self

import anyio

from codemode_sandbox import Sandbox
from mcp_codemode.calls.approvals.question import Answer, PendingCall, Question
from mcp_codemode.calls.approvals.service import ApprovalService
from mcp_codemode.calls.approvals.team_service import TeamApprovalService
from mcp_codemode.calls.approvals.team_store import TeamApprovalStore
from mcp_codemode.calls.audit import AuditLog
from mcp_codemode.calls.pattern_warnings import unmatched_patterns
from mcp_codemode.calls.route import CallRouter
from mcp_codemode.catalog import description
from mcp_codemode.catalog.description import ToolDefinition
from mcp_codemode.catalog.live_catalog import LiveCatalog
from mcp_codemode.catalog.search import SearchIndex
from mcp_codemode.catalog.shapes.learned_shapes import LearnedShapes
from mcp_codemode.catalog.tools import Catalog
from mcp_codemode.common import files
from mcp_codemode.common.callers import LOCAL, Identity
from mcp_codemode.common.errors import CodemodeError, ConfigError
from mcp_codemode.config.change_detector import ConfigChangeDetector
from mcp_codemode.config.http_token import read_token, token_path
from mcp_codemode.config.identity import config_identities, server_identities
from mcp_codemode.config.models import Config, Limits
from mcp_codemode.config.restart_settings import keep_restart_settings
from mcp_codemode.runs.caller_registry import CallerRegistry
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.gauges import gauges_of
from mcp_codemode.runs.history import History
from mcp_codemode.runs.result import RunResult
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.store_probe import StoreProbe
from mcp_codemode.runs.subscribers import ClientCallbacks
from mcp_codemode.runs.supervisor import Supervisor
from mcp_codemode.scripts.attachments.folders import AttachmentFolders
from mcp_codemode.scripts.saved.folder import SavedFolder
from mcp_codemode.store.team import open_team_store
from mcp_codemode.store.team.base import TeamStore
from mcp_codemode.telemetry.recorder import Telemetry
from mcp_codemode.upstreams.gateway_group import GatewayUpstreams, ReloadResult
from mcp_codemode.upstreams.group import UpstreamGroup

if TYPE_CHECKING:
    from mcp_codemode.runs.team import Team

logger = logging.getLogger(__name__)

LISTING_SECONDS = 4
"""How long the tool's definition waits, once, for servers that have no cached listing."""
SETTLE_SECONDS = 0.1
"""Changes to the catalog that come this close together are handled as one."""

_LOCAL_USER = Identity(LOCAL)


class GatewayRuntime:
    """Owns the long-lived parts of one gateway: the upstreams, the sandbox, the stores, the runs and the callers.

    It builds them from a config, starts and stops them together, and applies a reloaded config to them. The servers
    and the commands use it directly. It is not part of the public API.
    """

    def __init__(self, config: Config) -> None:
        settings = config.codemode
        self.config = config
        self.config_changes = ConfigChangeDetector(config.path, config.digest)
        self.sandbox = Sandbox(
            files.cache_dir(),
            memory_mb=settings.limits.memory_mb,
            packages=settings.sandbox.packages,
            max_workers=settings.http.max_workers if config.is_for_http else None,
        )
        self.saved = SavedFolder(config, self.sandbox)
        self.upstreams = GatewayUpstreams(config, self.saved.offered)
        self.catalog = LiveCatalog(self.upstreams)
        self.masker = self.upstreams.masker
        self._token_path = token_path()
        self.mask_http_token()
        self.history = History(settings)
        self.index = SearchIndex(settings.search)
        self.closing = asyncio.Event()
        """Once set, no further run starts."""
        self.approvals = ApprovalService(str(config.path or config_identities(config)[0]), settings.store)
        team_store = None
        self.team_approvals: TeamApprovalService | None = None
        if config.is_for_http and settings.http.public_url:
            team_store = open_team_store(settings)
            questions = TeamApprovalStore(team_store)
            self.team_approvals = TeamApprovalService(questions, settings.http, config_identities(config))
        self._router = CallRouter()
        self.telemetry = Telemetry()
        self.store_probe = StoreProbe(self.history)
        self._services = self._services_for(config)
        self.runs = Supervisor(self._services, self.closing)
        self._server_identities = self._server_identities_for(config)
        self.callers = CallerRegistry(config, self._services, self.catalog, self._server_identities, self.closing)
        workers = self.callers.workers if config.is_for_http else None
        self.gauges = gauges_of(self.runs, self.upstreams, self.store_probe, workers)
        self._background_work: list[Callable[[], Coroutine[None, None, None]]] = []
        self._stop_requested = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        if config.is_for_http:
            self.add_background_task(self.callers.forget_those_who_left)
        self.team = self._open_team(team_store) if team_store else None

    def _open_team(self, store: TeamStore) -> "Team":
        from mcp_codemode.runs.team import Team  # Only a team needs the `cryptography` package loaded.

        team = Team(store, self.config.codemode, self.callers, self.runs)
        self.add_background_task(team.follow_replicas)
        return team

    def _services_for(self, config: Config) -> Services:
        settings = config.codemode
        return Services(
            limits=settings.limits,
            retention=settings.records,
            configs=config_identities(config),
            upstreams=self.upstreams,
            router=self._router,
            sandbox=self.sandbox,
            history=self.history,
            audit=AuditLog(settings.audit_log) if settings.audit_log else None,
            index=self.index,
            folders=AttachmentFolders(settings),
            approvals=self.approvals,
            team_approvals=self.team_approvals,
            saved=self.saved,
            telemetry=self.telemetry,
        )

    def _server_identities_for(self, config: Config) -> dict[str, str]:
        """Return the identities under which each server's result shapes are stored, by the server's name."""
        return server_identities(config) | {self.saved.upstream.name: self._services.configs[0]}

    @property
    def limits(self) -> Limits:
        return self.config.codemode.limits

    @property
    def config_identities(self) -> list[str]:
        return self._services.configs

    def add_background_task(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        """Add a task that runs from the gateway's start until its stop. Call this before `start`."""
        self._background_work.append(work)

    def monitor(self) -> None:
        """Log the servers' outages, and export any telemetry that is asked for. Call this before `start`."""
        self.upstreams.outages.is_logging = True
        self.telemetry.open(self.gauges)
        if self.telemetry.otel_sink:
            self.add_background_task(self.store_probe.watch)

    def reload(self, config: Config) -> tuple[ReloadResult, list[str]]:
        """Put another config in force, or raise `ConfigError` and change nothing.

        Return what became of the servers, and the changed keys that have to wait for the next start.
        """
        for mistake, message in config.mistakes.items():
            if mistake not in self.config.mistakes:  # A new mistake would take a server down, or drop the policy.
                raise ConfigError(message)
        settings, postponed = keep_restart_settings(config.codemode, self.config.codemode)
        config = config.model_copy(update={"codemode": settings})
        self._services = self._services_for(config)
        self.config = config
        self.config_changes = ConfigChangeDetector(config.path, config.digest)
        self.runs.adopt(self._services)
        self.saved.read(config)
        self._server_identities.update(self._server_identities_for(config))
        self.callers.adopt(config, self._services)
        if self.team_approvals:
            self.team_approvals.adopt(settings.http, self._services.configs)
        result = self.upstreams.reload(config, self.saved.offered)
        return result, postponed

    def start(self) -> None:
        """Begin connecting, compiling and indexing in the background. A second call does nothing."""
        # The task group lives in a task of its own, so that it never wraps a caller's exceptions in a group.
        if self._task is None:
            self._task = asyncio.create_task(self._main())

    async def stop(self) -> None:
        """Stop the runs, close everything, and wait for that, even in a task that is being cancelled."""
        self._stop_requested.set()
        if self._task:
            with anyio.CancelScope(shield=True):
                await asyncio.shield(self._task)

    async def __aenter__(self) -> Self:
        self.start()
        await asyncio.sleep(0)  # Let the task begin.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _main(self) -> None:
        try:
            with self.masker.masking_logs():
                async with self.sandbox, anyio.create_task_group() as tasks:
                    for work in (self.upstreams.run, self.index.run, self._watch_catalog, *self._background_work):
                        tasks.start_soon(work)
                    tasks.start_soon(asyncio.to_thread, self._services.folders.prune)
                    await self._stop_requested.wait()
                    await self.runs.close()  # Runs end first, while their writes in flight can still be answered.
                    self.callers.close()
                    tasks.cancel_scope.cancel()
        finally:
            await self._router.close()
            await self.store_probe.close()
            await self.history.close()
            if self.team:
                await self.team.store.close()
            await self.telemetry.close()

    async def _watch_catalog(self) -> None:
        """Keep the search index up to date. Once no server is connecting, warn of patterns that match no tool."""
        has_warned = False
        while True:
            version = self.upstreams.version
            catalog = self.catalog.current
            self.index.update(catalog)
            if not has_warned and all(server.status.state != "connecting" for server in catalog.servers):
                has_warned = True
                for warning in self.pattern_warnings():
                    logger.warning("%s", warning)
            await self.changed_since(version)

    def pattern_warnings(self) -> list[str]:
        return list(unmatched_patterns(self.config, self.catalog.current))

    async def changed_since(self, version: int, upstreams: UpstreamGroup | None = None) -> None:
        """Wait until the gateway's upstreams, or a caller's, have changed from this version, and have settled."""
        group = upstreams or self.upstreams
        await group.until(lambda: group.version != version)
        await anyio.sleep(SETTLE_SECONDS)

    def mask_http_token(self) -> None:
        """Add the token of `serve --http` to the secrets. Call this before each run.

        Any gateway's tools might read the token's file, and another gateway may have made it just now.
        """
        token = read_token(self._token_path)
        if token is not None and token not in self.masker.known():
            self.masker.add(frozenset([token]))

    def caller(self) -> CallerState:
        """Return the state of the user who runs the gateway."""
        return self.callers.get(_LOCAL_USER)

    async def visible_catalog(self, caller: CallerState) -> Catalog:
        """Return the catalog as a caller may see it, after a short wait for servers that have no listing yet."""
        now = anyio.current_time()
        if caller.listing_deadline is None:
            caller.listing_deadline = now + LISTING_SECONDS
        allowed = [server.name for server in caller.policy.view(caller.catalog.current).servers]
        await caller.upstreams.listed(allowed, caller.listing_deadline - now)
        return caller.policy.view(caller.catalog.current)

    async def tool_definition(self, caller: CallerState) -> ToolDefinition:
        catalog = await self.visible_catalog(caller)
        text = caller.masker.text(await self._describe(catalog, caller.shapes))
        return ToolDefinition(description.NAME, text, copy.deepcopy(description.INPUT_SCHEMA))

    async def next_description(self) -> str:
        """Return the tool description that the local caller would get from a gateway that started now."""
        catalog = self.caller().policy.view(self.catalog.current)
        shapes = LearnedShapes(self.history.records, LOCAL, self._server_identities)
        return self.masker.text(await self._describe(catalog, shapes))

    async def _describe(self, catalog: Catalog, shapes: LearnedShapes) -> str:
        """The text must still be masked, since a shape may have been learned before one of its names was a secret."""
        await shapes.load()
        return description.describe(
            catalog,
            shapes.at_start,
            self.config.codemode.description_chars,
            background=self.limits.has_background,
            most_used=shapes.usage.most_used(catalog),
        )


class Gateway:
    """The gateway as a library. Use it as an async context manager, on asyncio.

    `approve` is awaited with the calls that need approval, each with `.tool` and `.arguments`, and returns True to
    allow them. Without it such calls are refused, unless the config sets `approvals`.
    """

    def __init__(
        self, config: Config, *, approve: Callable[[Sequence[PendingCall]], Awaitable[bool]] | None = None
    ) -> None:
        self._config = config
        self._approve = approve
        self._runtime: GatewayRuntime | None = None
        self._is_store_checked = False

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise CodemodeError("This Gateway is open already.")
        runtime = GatewayRuntime(self._config)
        runtime.monitor()
        self._runtime = await runtime.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        runtime = self._require_open()
        self._runtime = None
        await runtime.stop()

    async def tool_definition(self) -> ToolDefinition:
        """Return the name, description and input schema to give a model."""
        runtime = self._require_open()
        return await runtime.tool_definition(runtime.caller())

    async def execute(self, code: str, session: str = "", resume: str = "", dry_run: bool = False) -> RunResult:
        """Run a script. Its failure is a result, not an exception. A dry run lists its writes, and sends none."""
        runtime = self._require_open()
        if not self._is_store_checked:  # A run needs the store anyway, whereas opening should not wait for it.
            await runtime.history.require_supported()
            self._is_store_checked = True
        runtime.mask_http_token()
        ask = self._ask if self._approve else None
        client = ClientCallbacks(ask=ask, origin="library", outlasts_request=True)
        # A caller may pass None for an argument that it does not use.
        reply = await runtime.runs.execute(
            runtime.caller(), client, code, session or "", resume or "", dry_run=bool(dry_run)
        )
        return RunResult.of(reply, runtime.limits.output_chars)

    async def _ask(self, question: Question) -> Answer:
        return "once" if self._approve and await self._approve(question.calls) else "no"

    def _require_open(self) -> GatewayRuntime:
        if self._runtime is None:
            raise CodemodeError("This Gateway is not open. Use it as `async with Gateway(config) as gateway:`.")
        return self._runtime
