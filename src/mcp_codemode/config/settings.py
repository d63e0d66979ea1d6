"""Parses the `codemode` block, which holds the gateway's own settings."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp_codemode.config import secrets
from mcp_codemode.config.deferred import fetch_secrets
from mcp_codemode.config.models import Files, SandboxSettings, Search, Settings
from mcp_codemode.config.secret_sources import SecretSources
from mcp_codemode.config.team import checked_team_settings, team_secrets
from mcp_codemode.config.validation import InvalidSetting, as_object, validate
from mcp_codemode.config.variables import VariableExpander

_KEY = ("codemode",)
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")


def parse_settings(raw: Any, expander: VariableExpander) -> Settings:
    """Return the settings, with variables expanded and paths absolute. Raises `InvalidSetting`."""
    block = as_object(_KEY, raw)
    # A later version may have keys that this one would report as typos, so the version is checked first.
    version = block.get("version", 1)
    if isinstance(version, int | float) and version > 1:
        advice = f"is {version}, but this release reads version 1. Upgrade mcp-codemode."
        raise InvalidSetting((*_KEY, "version"), advice)
    settings = validate(Settings, _expand(block, expander), _KEY)
    if settings.store:
        if not settings.store.startswith(_REDIS_SCHEMES):
            advice = "must be a Redis URL, such as redis://localhost:6379/0. Leave it out for SQLite."
            raise InvalidSetting((*_KEY, "store"), advice)
        expander.detected_secrets.update(secrets.in_url(settings.store))
    for caller in settings.http.callers.values():
        expander.detected_secrets.add(caller.token)
    for secret in team_secrets(settings.http):
        expander.declared_secrets.update(secrets.token_forms(secret))
    settings = settings.model_copy(update={"http": checked_team_settings(settings.http)})
    return _with_absolute_paths(settings, expander)


def _expand(block: dict[str, Any], expander: VariableExpander) -> Any:
    """Expand the block. Unlike a server's secrets, its secrets are fetched at once, and any problem is fatal."""
    data = expander.expand_all(block, _KEY)
    if expander.unfetched and not expander.problems:
        # This thread may be running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            fetcher = thread.submit(asyncio.run, fetch_secrets(expander, SecretSources())).result()
        expander.fetched = fetcher.fetched
        expander.problems = fetcher.problems
        expander.declared_secrets.update(fetcher.declared_secrets)
        data = expander.expand_all(block, _KEY)
    if expander.problems:
        raise expander.problems[0]
    return data


def _with_absolute_paths(settings: Settings, expander: VariableExpander) -> Settings:
    packages = tuple(expander.absolute_path(folder) for folder in settings.sandbox.packages)
    update: dict[str, Any] = {
        "search": _with_absolute_model(settings.search, expander),
        "sandbox": SandboxSettings(packages=packages),
        "saved": expander.absolute_path(settings.saved or "saved"),
        "files": Files(),
        "audit_log": None,
    }
    if settings.files.output:
        update["files"] = Files(output=expander.absolute_path(settings.files.output))
    if settings.audit_log:
        update["audit_log"] = expander.absolute_path(settings.audit_log)
    return settings.model_copy(update=update)


def _with_absolute_model(search: Search, expander: VariableExpander) -> Search:
    if not search.model:
        return search
    # A model's name on a hub has a slash too, so the name is a folder only if it exists or starts like a path.
    folder = expander.absolute_path(search.model)
    if search.model.startswith((".", "~")) or os.path.exists(folder):
        return search.model_copy(update={"model": str(folder)})
    return search
