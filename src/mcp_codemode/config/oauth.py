"""Parses a server's `oauth` block, in any host's spelling."""

import re
from typing import Any

from mcp_codemode.config.models import OAuth
from mcp_codemode.config.validation import InvalidSetting, Key, validate, warn_of_misspelt_keys
from mcp_codemode.config.variables import VariableExpander

_SYNONYMS = {
    "clientId": ("clientId", "client_id", "CLIENT_ID", "clientMetadataUrl"),
    "clientSecret": ("clientSecret", "client_secret", "CLIENT_SECRET"),
    "scopes": ("scopes", "scope"),
    "callbackPort": ("callbackPort", "callback_port"),
    "redirectUri": ("redirectUri", "redirect_uri", "callback_url"),
}
KEYS = [*(name for names in _SYNONYMS.values() for name in names), "enabled"]
"""Every key of the block that the gateway understands."""
_LOOPBACK_URL = re.compile(r"http://(?:localhost|127\.0\.0\.1|\[::1\]):\d{1,5}(?:/[^\s{}#]*)?")
SCOPE = re.compile(r"[!#-\[\]-~]+")


def as_written(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of an entry's OAuth block, under the host's own keys."""
    is_api = "spec" in entry
    block = entry.get("oauth")
    if "oauth" not in entry and not is_api:  # Cursor calls the block `auth`. An API's `auth` is something else.
        block = entry.get("auth")
    block = dict(block) if isinstance(block, dict) else {}
    if "scopes" in entry and not is_api:  # Codex has this key beside the block.
        block.setdefault("scopes", entry["scopes"])
    return block


def translate(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the OAuth settings that the gateway acts on, under its own keys."""
    block = as_written(entry)
    if block.get("enabled") is False:
        return {}
    translated = {}
    for our_key, spellings in _SYNONYMS.items():
        for name in spellings:
            if block.get(name) not in (None, ""):
                translated[our_key] = block[name]
                break
    if isinstance(translated.get("scopes"), str):  # Claude Code
        translated["scopes"] = translated["scopes"].split()
    if isinstance(translated.get("clientId"), int | float):  # Slack's client IDs look like numbers.
        translated["clientId"] = str(translated["clientId"])
    return translated


def parse_oauth(entry: dict[str, Any], key: Key, expander: VariableExpander) -> OAuth | None:
    """Return an entry's OAuth settings, or None if it has none that are valid.

    Hosts keep settings here that mean nothing to the gateway, so an error only becomes this server's `problem`.
    """
    written = entry.get("oauth")
    if isinstance(written, dict) or written in (None, True, False):
        warn_of_misspelt_keys(as_written(entry), KEYS, key)
    else:
        expander.add_problem(key, 'must be an object, such as {"clientId": "..."}.')
    block = translate(entry)
    if not block:
        return None
    try:
        return _validate(expander.expand_all(block, key), key)
    except InvalidSetting as error:
        expander.problems.append(error)
        return None


def _validate(block: dict[str, Any], key: Key) -> OAuth:
    settings = validate(OAuth, block, key)
    if settings.client_secret and not settings.client_id:
        raise InvalidSetting((*key, "clientId"), "is required beside a clientSecret. Add it.")
    if settings.redirect_uri and not _LOOPBACK_URL.fullmatch(settings.redirect_uri):
        raise InvalidSetting((*key, "redirectUri"), "must be on this machine, such as http://localhost:3118/callback.")
    scopes = tuple(" ".join(settings.scopes).split())  # One item may hold several scopes.
    if not all(map(SCOPE.fullmatch, scopes)):
        raise InvalidSetting((*key, "scopes"), "a scope is printable ASCII, without quotes or backslashes.")
    return settings.model_copy(update={"scopes": scopes})
