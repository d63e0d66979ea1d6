"""The answers to `/health`, `/ready` and `/metrics`."""

import prometheus_client
from starlette.responses import JSONResponse, PlainTextResponse, Response

from mcp_codemode.common.callers import Identity, is_team_caller
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.telemetry.prometheus import CONTENT_TYPE, PrometheusSink


class MonitoringEndpoints:
    """Making this starts to keep the gateway's metrics for Prometheus."""

    def __init__(self, runtime: GatewayRuntime) -> None:
        self._runtime = runtime
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._sink = PrometheusSink(runtime.gauges)
        runtime.telemetry.sinks.append(self._sink)

    def health(self) -> Response:
        if self._runtime.closing.is_set():
            return JSONResponse({"status": "stopping"}, 503)
        return JSONResponse({"status": "ok"})

    async def ready(self) -> Response:
        """Anyone may ask, so the store's error is only in the log."""
        runtime = self._runtime
        if not runtime.closing.is_set():
            await runtime.store_probe.refresh()
        if runtime.store_probe.is_down and not runtime.closing.is_set():
            return JSONResponse({"status": "store down"}, 503)
        return self.health()

    async def metrics(self, identity: Identity) -> Response:
        if not self._is_admin(identity):
            advice = 'Only an admin may read /metrics. In codemode.http, put this caller in a group with "admin": true.'
            return PlainTextResponse(advice, 403)
        await self._runtime.store_probe.refresh()
        return Response(self._sink.text(), media_type=CONTENT_TYPE)

    def _is_admin(self, identity: Identity) -> bool:
        if not is_team_caller(identity.name):
            return True  # The gateway has no callers, so this is its owner.
        return any(group.admin for group in self._runtime.callers.groups_of(identity))
