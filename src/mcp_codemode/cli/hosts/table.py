"""Everything that differs between hosts."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_codemode.config.mistakes import nearest
from mcp_codemode.errors import ConfigError


@dataclass(frozen=True)
class Host:
    title: str
    user_file: Callable[[], Path]
    section: str = "mcpServers"
    keys: Mapping[str, str] = field(default_factory=dict)
    """The host's word for each of our keys that it has, besides command, args and env."""
    typed: bool = False
    """Whether an entry names its transport in `type`."""
    expands: str = "(?!)"
    """The references that the host fills in, as a regular expression."""
    variable: str | None = None
    """How the host spells the environment variable NAME."""
    forwards_by_name: bool = False
    """Whether variables reach a server through an `env_vars` list."""
    timeout_ms: bool = False
    """Whether `timeout` is a call's limit in milliseconds."""
    in_project: bool = True
    """Whether the host starts servers in the user's project."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What else the gateway's own entry needs."""


def _folder(variable: str, *default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home().joinpath(*default))


def _application_data() -> Path:
    if sys.platform == "win32":
        return _folder("APPDATA", "AppData", "Roaming")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    return _folder("XDG_CONFIG_HOME", ".config")


def _claude_desktop() -> Path:
    folders = [_application_data() / "Claude"]
    if sys.platform == "win32":
        # The Microsoft Store build reads its own copy, and ignores the usual one.
        packages = _folder("LOCALAPPDATA", "AppData", "Local") / "Packages"
        folders[:0] = sorted(packages.glob("Claude_*/LocalCache/Roaming/Claude"))
    files = [folder / "claude_desktop_config.json" for folder in folders]
    return next(filter(Path.exists, files), files[0])


_REMOTE = {"url": "url", "headers": "headers"}
_EDITOR_VARIABLES = r"\$\{(env:\w+|userHome|pathSeparator|/|cwd)\}"

HOSTS: Mapping[str, Host] = {
    "claude-desktop": Host("Claude Desktop", _claude_desktop, in_project=False),
    "claude-code": Host(
        "Claude Code",
        lambda: _folder("CLAUDE_CONFIG_DIR") / ".claude.json",
        keys=_REMOTE,
        typed=True,
        expands=r"\$\{\w+(:-.*)?\}",
        variable="${NAME}",
        timeout_ms=True,
    ),
    "cursor": Host(
        "Cursor",
        lambda: Path.home() / ".cursor" / "mcp.json",
        keys={**_REMOTE, "envFile": "envFile"},
        expands=_EDITOR_VARIABLES,
        variable="${env:NAME}",
    ),
    "vscode": Host(
        "VS Code",
        lambda: _application_data() / "Code" / "User" / "mcp.json",
        section="servers",
        keys={**_REMOTE, "cwd": "cwd", "envFile": "envFile"},
        typed=True,
        expands=_EDITOR_VARIABLES,
        variable="${env:NAME}",
    ),
    "codex": Host(
        "Codex",
        lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
        section="mcp_servers",
        keys={
            "url": "url",
            "headers": "http_headers",
            "include": "enabled_tools",
            "exclude": "disabled_tools",
            "callSeconds": "tool_timeout_sec",
            "disabled": "enabled",
            **{name: name for name in ("cwd", "env_vars", "env_http_headers", "bearer_token_env_var")},
        },
        forwards_by_name=True,
        # Codex may give a call as little as 60 s; a run and an approval can take 355 s together.
        extras={"tool_timeout_sec": 360},
    ),
    "gemini": Host(
        "Gemini CLI",
        lambda: Path.home() / ".gemini" / "settings.json",
        keys={**_REMOTE, "url": "httpUrl", "cwd": "cwd", "include": "includeTools", "exclude": "excludeTools"},
        expands=r"\$\w+|\$\{\w+(:-.*)?\}" + ("|%.*" if os.name == "nt" else ""),
        variable="${NAME}",
        timeout_ms=True,
    ),
}


def find(name: str) -> Host:
    if name not in HOSTS:
        guess = nearest(name, HOSTS, 0.6)
        suggestion = f' Did you mean "{guess}"?' if guess else ""
        raise ConfigError(f'"{name}" is not a known host.{suggestion} The hosts are {", ".join(HOSTS)}.')
    return HOSTS[name]
