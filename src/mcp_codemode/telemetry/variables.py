"""Reads from the standard `OTEL_*` variables whether a signal is to be exported. The SDK reads all the rest."""

import logging
import os
from typing import Literal
from urllib.parse import unquote

logger = logging.getLogger(__name__)

Signal = Literal["traces", "metrics"]

_PROTOCOL = "http/protobuf"


def asks_for_export(signal: Signal) -> bool:
    """Whether the variables ask for a signal over OTLP. If they ask for something else, this logs a warning."""
    if _value("OTEL_SDK_DISABLED") == "true":
        return False
    exporter_variable = f"OTEL_{signal.upper()}_EXPORTER"
    exporters = {name.strip() for name in _value(exporter_variable).split(",")} - {""}
    if "none" in exporters:
        return False
    if not exporters and not _otlp_variable(signal, "ENDPOINT"):
        return False
    if exporters and "otlp" not in exporters:
        logger.warning("No %s are exported: %s must be otlp or none.", signal, exporter_variable)
        return False

    protocol_variable = _otlp_variable(signal, "PROTOCOL")
    if protocol_variable and _value(protocol_variable) != _PROTOCOL:
        advice = "Collectors usually take that on port 4318."
        logger.warning("No %s are exported: %s must be %s. %s", signal, protocol_variable, _PROTOCOL, advice)
        return False

    # The exporter would log the value of either, with the credential in it, at each export.
    endpoint_variable = _otlp_variable(signal, "ENDPOINT")
    if endpoint_variable and not _is_http_url(_value(endpoint_variable)):
        logger.warning("No %s are exported: %s must be an http:// or https:// URL.", signal, endpoint_variable)
        return False
    headers_variable = _otlp_variable(signal, "HEADERS")
    if headers_variable and _has_control_character(_value(headers_variable)):
        logger.warning("No %s are exported: a value in %s has a control character.", signal, headers_variable)
        return False
    return True


def _is_http_url(text: str) -> bool:
    import httpx2

    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _has_control_character(headers: str) -> bool:
    return not all(unquote(entry).strip().isprintable() for entry in headers.split(","))


def _otlp_variable(signal: Signal, setting: str) -> str | None:
    """Return the name of the variable that gives a signal this setting, or None if neither of the two is set."""
    for name in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"):
        if _value(name):
            return name
    return None


def _value(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
