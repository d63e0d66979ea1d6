"""The settings that need a restart, because a running gateway's workers, stores and queues are built on them."""

from typing import TypeVar

from pydantic.alias_generators import to_camel

from mcp_codemode.config.models import Model, Settings

_RESTART_KEYS = (
    ("store",),
    ("records",),
    ("search",),
    ("sandbox",),
    ("limits", "memory_mb"),
    ("http", "public_url"),
    ("http", "oidc"),
    ("http", "encryption_key"),
    ("http", "max_runs"),
    ("http", "max_queued"),
    ("http", "max_workers"),
)
M = TypeVar("M", bound=Model)


def keep_restart_settings(new: Settings, running: Settings) -> tuple[Settings, list[str]]:
    """Return the settings that a reload puts in force, and the changed keys that have to wait for the next start."""
    postponed = []
    for key in _RESTART_KEYS:
        running_value = _value(running, key)
        if _value(new, key) != running_value:
            new = _with_value(new, key, running_value)
            postponed.append(".".join(["codemode", *map(to_camel, key)]))
    return new, postponed


def _value(model: object, key: tuple[str, ...]) -> object:
    for name in key:
        model = getattr(model, name)
    return model


def _with_value(model: M, key: tuple[str, ...], value: object) -> M:
    if len(key) > 1:
        value = _with_value(getattr(model, key[0]), key[1:], value)
    return model.model_copy(update={key[0]: value})
