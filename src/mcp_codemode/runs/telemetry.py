"""The span and the metric of one run."""

import time

from mcp_codemode.calls.telemetry import CallTelemetry
from mcp_codemode.runs.plan import RunPlan
from mcp_codemode.store.records import RunSummary
from mcp_codemode.telemetry.metrics import RUN_DURATION
from mcp_codemode.telemetry.recorder import Telemetry


class RunTelemetry:
    """Starts with its run. The span's parent is the current one: that of the host's request, or the program's own."""

    def __init__(self, telemetry: Telemetry, plan: RunPlan) -> None:
        self._telemetry = telemetry
        self._started = time.monotonic()
        self._span = None
        if telemetry.tracing:
            attributes: dict[str, str | bool] = {
                "mcp_codemode.run.id": plan.owner.run_id,
                "mcp_codemode.run.dry_run": plan.dry_run,
                "mcp_codemode.run.resumed": plan.takeover is not None,
                "enduser.id": plan.owner.caller,
            }
            self._span = telemetry.tracing.start("run", "internal", attributes)
        self.calls = CallTelemetry(telemetry, self._span)

    def end(self, summary: RunSummary) -> None:
        self.calls.flush()
        outcome = "failed" if summary.status == "running" else summary.status  # Its own shutdown may have broken.
        self._telemetry.record(RUN_DURATION, time.monotonic() - self._started, outcome)
        if self._span:
            error_type = None if outcome == "ok" else outcome
            self._span.end({"mcp_codemode.outcome": outcome}, error_type)
