"""Prepares the OpenTelemetry API's propagators, which the MCP SDK uses even if the gateway does not trace."""

import logging
import os
from importlib import import_module

logger = logging.getLogger(__name__)

_VARIABLE = "OTEL_PROPAGATORS"
_LOGGERS_THAT_QUOTE_HEADERS = (
    "opentelemetry.baggage",
    "opentelemetry.trace.propagation.tracecontext",
    "opentelemetry.trace.span",
)


def prepare_propagators() -> None:
    """Keep hosts' malformed trace headers out of the log, and leave out the propagators that are not installed."""
    for name in _LOGGERS_THAT_QUOTE_HEADERS:
        logging.getLogger(name).setLevel(logging.ERROR)

    configured = os.environ.get(_VARIABLE)
    if not configured:
        return
    from importlib.metadata import entry_points

    names = [name.strip() for name in configured.split(",")]
    known = {"none", *entry_points(group="opentelemetry_propagator").names}
    unknown = [name for name in names if name.lower() not in known]
    if unknown:
        logger.warning("%s names propagators that are not installed, and so are left out: %s", _VARIABLE, unknown)

    # The API reads the variable when it is imported, and raises at an unknown name. Servers may inherit the original.
    os.environ[_VARIABLE] = ",".join(name.lower() for name in names if name not in unknown)
    try:
        import_module("opentelemetry.propagate")
    finally:
        os.environ[_VARIABLE] = configured
