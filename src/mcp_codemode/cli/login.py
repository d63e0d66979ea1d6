"""The `login` and `logout` commands: OAuth for a remote MCP server."""

import asyncio
from typing import TYPE_CHECKING

from mcp_codemode.config.models import Config
from mcp_codemode.errors import ConfigError
from mcp_codemode.upstreams.cache import forget_url

if TYPE_CHECKING:
    from mcp_codemode.upstreams.mcp.oauth import Login


def login(config: Config, server: str) -> None:
    """Log in to a remote server in the browser. A running gateway picks the login up by itself."""
    asyncio.run(_login_for(config, server).login())
    print(f"Logged in to {server}.")


def logout(config: Config, server: str) -> None:
    """Delete a remote server's tokens, and revoke them where it allows."""
    had_tokens = asyncio.run(_login_for(config, server).logout())
    print(f"Logged out of {server}." if had_tokens else f"Not logged in to {server}.")


def _login_for(config: Config, name: str) -> "Login":
    server = config.mcp_servers.get(name)
    if server and server.problem:
        raise ConfigError(f"{name} cannot be used: {server.problem}")
    if server is None or server.url is None:
        remote = ", ".join(other for other, entry in config.mcp_servers.items() if entry.url) or "none"
        raise ConfigError(
            f"{name!r} is not an MCP server with a url, so it has no login. Those in the config: {remote}"
        )
    from mcp_codemode.upstreams.mcp.oauth import Login

    forget_url(server.url)
    return Login(name, server)
