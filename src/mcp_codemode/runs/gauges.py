"""Reads the gauges from a gateway's parts. An exporter does so in its own thread, so each collection is copied."""

from collections.abc import Callable
from typing import get_args

from mcp_codemode.common.models import State
from mcp_codemode.runs.state import RunPhase
from mcp_codemode.runs.store_probe import StoreProbe
from mcp_codemode.runs.supervisor import Supervisor
from mcp_codemode.runs.worker_limit import WorkerLimit
from mcp_codemode.telemetry import metrics
from mcp_codemode.telemetry.metrics import Gauges, LabelValues, Metric, Readings
from mcp_codemode.upstreams.gateway_group import GatewayUpstreams


def gauges_of(runs: Supervisor, upstreams: GatewayUpstreams, store: StoreProbe, workers: WorkerLimit | None) -> Gauges:
    """Only an HTTP gateway has a limit on its `workers`."""
    gauges: dict[Metric, Callable[[], Readings]] = {
        metrics.RUNS_ACTIVE: lambda: {(): sum(run.state.phase is not RunPhase.QUEUED for run in runs.live)},
        metrics.RUNS_QUEUED: lambda: {(): sum(run.state.phase is RunPhase.QUEUED for run in runs.live)},
        metrics.APPROVALS_WAITING: lambda: {(): sum(run.plan.owner.is_asking for run in runs.live)},
        metrics.UPSTREAM_DOWN: lambda: _servers_down(upstreams),
        metrics.UPSTREAM_CONNECTIONS: lambda: _connections(upstreams),
        metrics.STORE_DOWN: lambda: {(): int(store.is_down)},
    }
    if workers:
        gauges[metrics.WORKERS_IN_USE] = lambda: {(): workers.in_use}
        gauges[metrics.WORKERS_WAITING] = lambda: {(): workers.waiting}
        gauges[metrics.WORKERS_LIMIT] = lambda: {(): workers.limit}
    return gauges


def _servers_down(upstreams: GatewayUpstreams) -> Readings:
    return {(name,): int(upstreams.outages.is_down(name)) for name in upstreams.factory.config.servers}


def _connections(upstreams: GatewayUpstreams) -> Readings:
    counts: dict[LabelValues, int] = {}
    for name in upstreams.factory.config.servers:
        for state in get_args(State):
            counts[name, state] = 0
        for supervisor in upstreams.supervisors_of(name):
            if not supervisor.plan.lists_only:
                counts[name, supervisor.status.state] += 1
    return counts
