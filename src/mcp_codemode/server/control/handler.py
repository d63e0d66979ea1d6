"""Answers the requests that a running gateway gets from the user's commands and the console."""

import asyncio
import importlib
import logging
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CodemodeError, ConfigError, Refusal
from mcp_codemode.common.models import Json
from mcp_codemode.config.models import Config
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server.control.overview import GatewayOverview

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 20
"""How long a reload waits for the servers that it started, in order to report their state."""


class ControlHandler:
    """The gateway's side of `RunningGateway`. A response is `{"value": ...}` or `{"error": ..., "in_config": ...}`."""

    def __init__(self, runtime: GatewayRuntime, load_config: Callable[[], Config]) -> None:
        self._runtime = runtime
        self._load_config = load_config
        self._reload_lock = asyncio.Lock()

    async def serve(self) -> None:
        # The import runs in a thread, so that it does not hold up the host's first requests.
        listener = await asyncio.to_thread(importlib.import_module, "mcp_codemode.server.control.listener")
        await listener.listen(self._runtime.config.path, self._respond)

    async def _respond(self, data: bytes) -> bytes:
        try:
            request = jsonio.loads(data)
            if request == {"op": "store"}:  # Not masked: the console needs the store's password, and never shows it.
                return jsonio.dumps({"value": self._runtime.config.codemode.store})
            response = {"value": await self._dispatch(request)}
        except CodemodeError as error:
            response = {"error": str(error), "in_config": isinstance(error, ConfigError)}
        except Exception as error:
            logger.exception("A command's request failed unexpectedly")
            response = {"error": f"Gateway error: {error!r}", "in_config": False}
        return self._runtime.masker.json(jsonio.dumps(response))

    async def _dispatch(self, request: Json) -> Any:
        match request:
            case {"op": "reload"}:
                return await self._reload()
            case {"op": "servers"}:
                return await GatewayOverview(self._runtime).servers()
            case {"op": "search", "query": str(query)}:
                return await GatewayOverview(self._runtime).search(query)
        raise Refusal("This gateway does not know that request. Restart it, to run the version that is installed.")

    async def _reload(self) -> Json:
        runtime = self._runtime
        async with self._reload_lock:
            old_python_names = {server.name: server.python_name for server in runtime.catalog.current.servers}
            config = await asyncio.to_thread(self._load_config)
            result, postponed = runtime.reload(config)
        saved = runtime.saved.upstream
        started = [*result.added, *result.restarted, saved.name]
        await runtime.upstreams.settled(started, CONNECT_SECONDS)

        servers = runtime.catalog.current.servers
        warnings = [
            server.state_text
            for server in servers
            if server.name in started and server.status.state not in ("ready", "idle")
        ]
        for server in servers:
            old_name = old_python_names.get(server.name, server.python_name)
            if old_name != server.python_name:
                warnings.append(
                    f"{server.name} is now tools.{server.python_name}. "
                    f"Patterns and scripts that say {old_name} mean another server."
                )
        warnings += saved.problems.values()
        warnings += runtime.pattern_warnings()
        script_count = len(saved.listing.tools) if saved.listing else 0
        return asdict(result) | {"postponed": postponed, "scripts": script_count, "warnings": warnings}
