"""Reads the URL in `codemode.store`. Its errors never quote a value, since the URL may hold a password."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

from redis.asyncio.connection import SSLConnection, parse_url

from mcp_codemode.common.errors import ConfigError

NOT_A_URL = "codemode.store is not a Redis URL. Write it as redis://HOST:6379/0, with its password percent-encoded."

_POSITIVE_OPTIONS = ("socket_timeout", "socket_connect_timeout", "socket_read_size", "max_connections", "timeout")
_OTHER_OPTIONS = (
    "db",
    "host",
    "port",
    "username",
    "password",
    "client_name",
    "lib_name",
    "lib_version",
    "protocol",
    "socket_keepalive",
    "retry_on_timeout",
    "health_check_interval",
    "ssl",
)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def pool_options(url: str) -> dict[str, Any]:
    """Return the arguments for redis-py's connection pool that a URL gives. Raises `ConfigError`."""
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = dict(parse_url(url))
    except ValueError as error:
        if str(error).startswith("Invalid value for"):  # This message has only the option's name.
            raise ConfigError(f"codemode.store: {error}") from None
        raise ConfigError(NOT_A_URL) from None

    uses_tls = parts.scheme == "rediss"
    if "ssl" in options:
        uses_tls = _read_ssl_option(options.pop("ssl"), parts.scheme)
    if uses_tls:
        options["connection_class"] = SSLConnection

    for name in parse_qs(parts.query):
        if name in _POSITIVE_OPTIONS:
            if not float(options[name]) > 0:
                raise ConfigError(f"codemode.store: the URL's option {name} must be more than 0.")
        elif name.startswith("ssl_"):
            if not uses_tls:
                raise ConfigError(f"codemode.store: the URL's option {name} needs TLS. Start the URL with rediss://.")
        elif name not in _OTHER_OPTIONS:
            if "@" in parts.query:  # The name may be part of a password that has a question mark.
                raise ConfigError(NOT_A_URL)
            raise ConfigError(f"codemode.store: the URL's option {name[:40]!r} is not supported. Remove it.")
    return options


def _read_ssl_option(value: str, scheme: str) -> bool:
    """Return whether to use TLS. Other Redis clients have this option, so providers put it in their URLs."""
    uses_tls = _BOOLEANS.get(value.lower())
    if uses_tls is None:
        raise ConfigError("codemode.store: the URL's option ssl must be true or false.")
    contradicted_scheme = "unix" if uses_tls else "rediss"
    if scheme == contradicted_scheme:
        raise ConfigError(f"codemode.store: the URL's option ssl contradicts {scheme}://. Remove it.")
    return uses_tls
