"""Identifies a config, so that two configs with the same state folder do not share each other's data.

A config is identified by its path, which outlasts edits. Replicas may keep their configs anywhere, so with a shared
store a config is also identified by its servers.
"""

import hashlib

from mcp_codemode.config.caller_references import as_on_any_replica
from mcp_codemode.config.models import Config, McpServer, OpenApiServer


def config_identities(config: Config) -> list[str]:
    """Return a config's identities. Two gateways have the same config if they share any of them."""
    identities = []
    if config.path:
        identities.append(_digest(str(config.path)))
    if _is_portable(config):
        identities.append(_digest(repr(sorted(server_identities(config).items()))))
    return identities


def server_identities(config: Config) -> dict[str, str]:
    """Map each server's name to a digest that sets it apart from another config's server of that name."""
    if not _is_portable(config):
        return dict.fromkeys(config.servers, _digest(str(config.path)))
    return {name: _digest(_location(server, config.secrets)) for name, server in config.servers.items()}


def _is_portable(config: Config) -> bool:
    """Return whether the path is not enough to identify a config: it has none, or replicas may share its store."""
    return bool(config.codemode.store) or not config.path


def _location(server: McpServer | OpenApiServer, secrets: frozenset[str]) -> str:
    """Describe where a server is. Digests of this text are stored, so its format must not change."""
    server = as_on_any_replica(server)
    if isinstance(server, McpServer):
        text = repr([server.command, server.args, sorted(server.env.items()), server.url])
    else:
        text = repr([server.spec, server.base_url])
    for secret in sorted(secrets):  # A new token does not make it another server.
        text = text.replace(secret, "")
    return text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
