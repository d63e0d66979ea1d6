"""A server's `oauth` block, from any host's spelling of it."""

from typing import Any

_SPELLINGS = {
    "clientId": ("clientId", "client_id", "CLIENT_ID", "clientMetadataUrl"),
    "clientSecret": ("clientSecret", "client_secret", "CLIENT_SECRET"),
    "scopes": ("scopes", "scope"),
    "callbackPort": ("callbackPort", "callback_port"),
    "redirectUri": ("redirectUri", "redirect_uri", "callback_url"),
}
KEYS = [*(name for names in _SPELLINGS.values() for name in names), "enabled"]


def as_written(entry: dict[str, Any]) -> dict[str, Any]:
    """Cursor calls the block `auth`, which in an API's entry is something else. Codex has `scopes` beside it."""
    block = entry.get("oauth", None if "spec" in entry else entry.get("auth"))
    block = dict(block) if isinstance(block, dict) else {}
    if "scopes" in entry and "spec" not in entry:
        block.setdefault("scopes", entry["scopes"])
    return block


def translate(entry: dict[str, Any]) -> dict[str, Any]:
    """The settings that the gateway acts on, under its own keys."""
    block = as_written(entry)
    if block.get("enabled") is False:
        return {}
    ours = {}
    for key, spellings in _SPELLINGS.items():
        values = [block[name] for name in spellings if block.get(name) not in (None, "")]
        if values:
            ours[key] = values[0]
    if isinstance(ours.get("scopes"), str):  # Claude Code
        ours["scopes"] = ours["scopes"].split()
    if isinstance(ours.get("clientId"), int | float):  # Slack's look like numbers.
        ours["clientId"] = str(ours["clientId"])
    return ours
