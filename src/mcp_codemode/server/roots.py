"""Forwards the host's roots, the folders that its user has open, to the upstreams."""

import logging
from collections.abc import Awaitable
from typing import Any

import anyio
import mcp_types as types
from mcp.server import Server

from mcp_codemode.common.models import Json
from mcp_codemode.server.handshake import Context
from mcp_codemode.server.host_request import HostRequest
from mcp_codemode.upstreams.gateway_group import GatewayUpstreams

logger = logging.getLogger(__name__)

ANSWER_SECONDS = 5


class RootsForwarder:
    """Asks a legacy host for its roots after the handshake and after each change, and a modern host once."""

    def __init__(self, server: Server[Any], upstreams: GatewayUpstreams) -> None:
        self._upstreams = upstreams
        self._has_asked = False
        self._is_refreshing = False
        self._is_stale = False
        for method in ("notifications/initialized", "notifications/roots/list_changed"):
            server.add_notification_handler(method, types.NotificationParams, self._refresh)

    async def ask_once(self, request: HostRequest) -> None:
        """Ask for the roots if nothing has yet. A modern host can only be asked during one of its own calls."""
        if not self._has_asked and _has_roots(request.context):
            await self._forward(request.ask_host(types.ListRootsRequest(), types.ListRootsResult))

    async def _refresh(self, context: Context, _: object) -> None:
        self._is_stale = _has_roots(context)
        if self._is_refreshing:
            return  # However many changes are announced meanwhile, one more question covers them.
        self._is_refreshing = True
        try:
            while self._is_stale:
                self._is_stale = False
                await self._forward(_ask_in_session(context))
        finally:
            self._is_refreshing = False

    async def _forward(self, pending_answer: Awaitable[Json]) -> None:
        self._has_asked = True
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                answer = await pending_answer
        except Exception as error:
            logger.warning("The host did not give its roots: %r", error)
            return
        self._upstreams.set_roots(answer.get("roots", []))


async def _ask_in_session(context: Context) -> Json:
    result = await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
    return result.model_dump(by_alias=True, mode="json", exclude_none=True)


def _has_roots(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    return capabilities is not None and capabilities.roots is not None
