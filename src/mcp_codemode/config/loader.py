"""From a file to a Config. A mistake is a ConfigError that names the file, the key and the fix."""

import asyncio
import contextlib
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from mcp_codemode.config import dialects, documents, secrets
from mcp_codemode.config.deferred import Deferred, with_secrets
from mcp_codemode.config.mistakes import Mistake, keys_of, nearest, spell, table_at, validate
from mcp_codemode.config.models import Config, Files, McpServer, OpenApiServer, Sandbox, Settings
from mcp_codemode.config.secret_sources import SecretSources
from mcp_codemode.config.servers import expand_all, mcp_server, openapi_server
from mcp_codemode.config.variables import Scope, expand_home, workspace_of
from mcp_codemode.errors import ConfigError
from mcp_codemode.files import config_dir

logger = logging.getLogger(__name__)

_SECTIONS = [*(key[0] for key in dialects.SECTIONS), "openapi", "codemode"]
_GETTING_STARTED = """\
The smallest config is:

  {"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}

Or name a host's own file with --config, or run `mcp-codemode install HOST` to move a host's servers here."""


def load_config(path: str | Path | None = None) -> Config:
    """Read `path`, else the file that MCP_CODEMODE_CONFIG names, else config.json in the user's config folder."""
    chosen = path or os.environ.get("MCP_CODEMODE_CONFIG") or config_dir() / "config.json"
    file = Path(os.path.abspath(expand_home(str(chosen))))
    if not os.path.exists(file):
        raise ConfigError(f"{file} does not exist. {_GETTING_STARTED}")
    document = documents.parse(documents.read(file), file)
    if not document.text.strip():
        raise ConfigError(f"{file} is empty. {_GETTING_STARTED}")
    try:
        return _build(document.data, file.parent, file)
    except Mistake as mistake:
        raise document.error(mistake) from None


def parse_config(data: dict[str, Any], folder: Path) -> Config:
    """The same for a document that is parsed already. Relative paths start at `folder`."""
    try:
        return _build(data, folder.absolute(), None)
    except Mistake as mistake:
        raise ConfigError(str(mistake)) from None


def _build(data: dict[str, Any], folder: Path, path: Path | None) -> Config:
    for name in set(getattr(data, "repeated", ())) & set(_SECTIONS):
        raise Mistake((name,), "is a duplicate: this block appears twice. Merge the two.")
    found: set[str] = set()
    declared: set[str] = set()
    warnings: list[str] = []
    deferred: dict[str, Deferred] = {}
    new_scope = partial(Scope, folder, secrets=found, declared=declared, warnings=warnings)
    settings = _settings(data.get("codemode"), new_scope())
    workspace = workspace_of(path) if path else None
    servers: dict[str, McpServer] = {}
    places: dict[str, dialects.Entry] = {}
    entries = list(dialects.entries(data))
    for entry in entries:
        scope = new_scope(entry.project or workspace)
        if entry.disabled:
            # Its secrets are still in a file that a script might be able to read.
            with contextlib.suppress(Mistake):
                scope.warnings = []
                server = mcp_server(entry.raw, entry.key, scope)
                found.update(secrets.in_server(server, is_draft=bool(scope.wanted)))
            continue
        server = mcp_server(entry.raw, entry.key, scope)
        found.update(secrets.in_server(server, is_draft=bool(scope.wanted)))
        if server.command and dialects.starts_gateway(server.command, server.args, server.cwd or folder):
            logger.warning("%s starts this gateway, so it is left out.", spell(entry.key))
            continue
        if earlier := places.get(entry.name):
            if not entry.project:
                raise Mistake(entry.key, f"is a duplicate of {spell(earlier.key)}. Rename one of them.")
            logger.warning("%s takes the place of %s, as in Claude Code.", spell(entry.key), spell(earlier.key))
        servers[entry.name], places[entry.name] = server, entry
        deferred.pop(entry.name, None)
        if scope.wanted and not server.problem:
            deferred[entry.name] = Deferred(server, scope, partial(mcp_server, entry.raw, entry.key))
    apis: dict[str, OpenApiServer] = {}
    for name, raw in table_at(("openapi",), data.get("openapi")).items():
        if dialects.is_disabled({}, name, raw):
            continue
        if name in places:
            raise Mistake(("openapi", name), f"has the same name as {spell(places[name].key)}. Rename one of them.")
        scope, read = new_scope(), partial(openapi_server, raw, ("openapi", name))
        apis[name] = read(scope)
        found.update(secrets.in_server(apis[name], is_draft=bool(scope.wanted)))
        if scope.wanted and not apis[name].problem:
            deferred[name] = Deferred(apis[name], scope, read)
    if any(not name.strip() for name in (*servers, *apis)):
        raise Mistake(places[""].key[:-1] if "" in places else ("openapi",), "a server's name is empty. Name it.")
    _warn_of_strays(data.keys() - {entry.key[0] for entry in entries})
    if path and not servers and not apis:
        logger.warning('%s has no server that is turned on. Add one under "mcpServers" or "openapi".', path)
    return Config(
        mcp_servers=servers,
        openapi=apis,
        codemode=settings,
        path=path,
        secrets=secrets.maskable(found, declared),
        deferred=deferred,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _settings(raw: Any, scope: Scope) -> Settings:
    key = ("codemode",)
    # A later version may have keys that this one would call typos, so the version is judged first.
    version = table_at(key, raw).get("version", 1)
    if isinstance(version, int | float) and version > 1:
        raise Mistake((*key, "version"), f"is {version}, but this release reads version 1. Upgrade mcp-codemode.")
    data = expand_all(table_at(key, raw), key, scope)
    if scope.wanted and not scope.problems:
        # No server can fail in their place, so these are fetched now: in a thread, as this one may have a loop.
        with ThreadPoolExecutor(1) as thread:
            second = thread.submit(asyncio.run, with_secrets(scope, SecretSources())).result()
        scope.fetched, scope.problems = second.fetched, second.problems
        scope.declared.update(second.declared)
        data = expand_all(table_at(key, raw), key, scope)
    if scope.problems:
        raise scope.problems[0]
    settings = validate(Settings, data, key)
    if settings.store and not settings.store.startswith(("redis://", "rediss://", "unix://")):
        raise Mistake(
            (*key, "store"), "must be a Redis URL, such as redis://localhost:6379/0. Leave it out for SQLite."
        )
    scope.secrets.update(secrets.in_url(settings.store or ""))
    scope.secrets.update(caller.token for caller in settings.http.callers.values())
    search = settings.search
    # A model's name on a hub has a slash too, so it is a folder only if it exists or is spelt like one.
    if search.model and (search.model.startswith((".", "~")) or os.path.exists(scope.path(search.model))):
        search = search.model_copy(update={"model": str(scope.path(search.model))})
    audit_log = scope.path(str(settings.audit_log)) if settings.audit_log else None
    files = Files(output=scope.path(str(settings.files.output))) if settings.files.output else Files()
    sandbox = Sandbox(packages=tuple(scope.path(str(folder)) for folder in settings.sandbox.packages))
    return settings.model_copy(update={"search": search, "audit_log": audit_log, "files": files, "sandbox": sandbox})


def _warn_of_strays(names: set[str]) -> None:
    for name in sorted(names - set(_SECTIONS)):
        if guess := nearest(name, _SECTIONS):
            logger.warning('"%s" is ignored. Did you mean "%s"?', name, guess)
        elif name in keys_of(Settings) and name != "version":
            logger.warning('"%s" is ignored here. Move it under "codemode".', name)
