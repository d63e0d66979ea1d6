"""The definition of every metric. A label's values are fixed words or the config's server names, and nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

LabelValues = tuple[str, ...]
Readings = Mapping[LabelValues, int]

BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 1800.0)
UNKNOWN_SERVER = "(unknown)"
"""The label for any server's name that a script made up."""


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric's name, in OpenTelemetry's spelling, and the names of its labels."""

    name: str
    description: str
    labels: tuple[str, ...] = ()


RUN_DURATION = Metric("mcp_codemode.run.duration", "How long runs took, with their time in the queue.", ("outcome",))
CALL_DURATION = Metric("mcp_codemode.call.duration", "How long calls took, with their waits.", ("server", "outcome"))
DURATIONS = (RUN_DURATION, CALL_DURATION)
"""The histograms, in seconds. Every other metric is a gauge."""

RUNS_ACTIVE = Metric("mcp_codemode.runs.active", "Runs that have left the queue and have not ended.")
RUNS_QUEUED = Metric("mcp_codemode.runs.queued", "Runs that wait for a slot, a worker or their session.")
APPROVALS_WAITING = Metric("mcp_codemode.approvals.waiting", "Runs that wait for an approval.")
WORKERS_IN_USE = Metric("mcp_codemode.workers.in_use", "Workers that HTTP callers' runs and idle sessions hold.")
WORKERS_WAITING = Metric("mcp_codemode.workers.waiting", "Runs that wait for a worker.")
WORKERS_LIMIT = Metric("mcp_codemode.workers.limit", "The setting http.maxWorkers.")
UPSTREAM_DOWN = Metric("mcp_codemode.upstream.down", "1 while a server is known to be down.", ("server",))
UPSTREAM_CONNECTIONS = Metric(
    "mcp_codemode.upstream.connections", "All callers' connections to a server, by state.", ("server", "state")
)
STORE_DOWN = Metric("mcp_codemode.store.down", "1 while the store cannot take a write.")

Gauges = Mapping[Metric, Callable[[], Readings]]
"""A function for each gauge that reads it. Any thread may call one."""


class MetricSink(Protocol):
    """Somewhere that metrics go. It is given the gauges when it is made."""

    def record(self, metric: Metric, seconds: float, labels: LabelValues) -> None: ...
