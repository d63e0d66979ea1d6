"""Traces and metrics. Nothing here imports OpenTelemetry or Prometheus until a gateway has a use for it.

- `metrics.py` defines each metric. `prometheus.py` serves them as text, and `otel_metrics.py` gives them to a provider.
- `tracing.py` makes spans, and carries their context in and out. `direct_spans.py` makes those of calls cheaply.
- `propagators.py` keeps a wrong `OTEL_PROPAGATORS`, or a host's malformed header, from doing harm.
- `variables.py` reads which signals the `OTEL_*` variables ask for, and `otlp.py` exports those.
- `recorder.py` has `Telemetry`, which chooses among all of these for one gateway.
"""
