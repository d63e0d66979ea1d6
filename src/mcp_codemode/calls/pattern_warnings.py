"""Warns of config patterns that match no tool. A misspelt `deny` would otherwise protect nothing, and say nothing."""

from collections.abc import Iterator

from mcp_codemode.calls.ask_patterns import bare_glob
from mcp_codemode.catalog.globs import matcher
from mcp_codemode.catalog.tools import Catalog, CatalogServer
from mcp_codemode.config.models import Config, Settings


def unmatched_patterns(config: Config, catalog: Catalog) -> Iterator[str]:
    """Yield a warning for each such pattern."""
    unknown_prefixes = tuple(f"{name}." for name in [*config.disabled, *_listed_per_caller(config, catalog)])
    for setting, patterns in _pattern_settings(config.codemode).items():
        for pattern in patterns:
            glob = bare_glob(pattern) if setting.endswith((".ask", ".secondPerson")) else pattern
            if glob == "*" or glob.startswith(unknown_prefixes):
                continue
            if not matcher((pattern, glob))(_all_names(catalog)):
                yield f"{setting}: {pattern!r} matches no tool. Patterns are globs over server.tool."

    for name, settings in config.servers.items():
        server = catalog.server(name)
        if server is None or server.listing is None:
            continue
        for setting, patterns in {"reads": settings.reads, "writes": settings.writes}.items():
            for pattern in patterns:
                if not matcher((pattern,))(_tool_names(server)):
                    yield f"{name}.{setting}: {pattern!r} matches none of its tools."


def _listed_per_caller(config: Config, catalog: Catalog) -> Iterator[str]:
    """Yield the names of the servers whose tools only their callers can list."""
    for server in catalog.servers:
        settings = config.servers.get(server.name)
        if settings is None or server.listing is not None:
            continue
        if settings.caller_secrets or (config.serves_callers and server.status.state == "needs login"):
            yield server.name
            yield server.python_name


def _pattern_settings(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The settings that hold patterns over `server.tool`, by their paths in the config."""
    policies = {"codemode.policy": settings.policy}
    for name, caller in settings.http.callers.items():
        if caller.policy:
            policies[f"codemode.http.callers.{name}.policy"] = caller.policy
    for name, group in settings.http.groups.items():
        policies[f"codemode.http.groups.{name}.policy"] = group.policy

    found = {}
    for path, policy in policies.items():
        found[f"{path}.allow"] = policy.allow
        found[f"{path}.deny"] = policy.deny
        found[f"{path}.ask"] = policy.ask
        found[f"{path}.secondPerson"] = policy.second_person
        found[f"{path}.trust"] = policy.trust
    found["codemode.direct"] = settings.direct
    return found


def _all_names(catalog: Catalog) -> Iterator[str]:
    """Every `server.tool` that policy can be asked about. Prompts, resources and `save_script` count too."""
    yield "saved.save_script"
    yield "saved_scripts.save_script"
    for server in catalog.servers:
        unlisted = ["read_resource", "list_resources"]
        if server.listing:
            unlisted += [str(prompt.get("name")) for prompt in server.listing.prompts]
        for name in unlisted:
            yield f"{server.name}.{name}"
            yield f"{server.python_name}.{name}"
        for tool in server.tools:
            yield from tool.spellings


def _tool_names(server: CatalogServer) -> Iterator[str]:
    """A server's own patterns may name its tools with or without the server."""
    for tool in server.tools:
        yield from tool.spellings
        yield tool.tool.name
        yield tool.python_name
