"""Works out the program, the arguments and the environment that a stdio server is started with."""

import os
import sys

from mcp_codemode.common.errors import UpstreamError
from mcp_codemode.config.models import McpServer
from mcp_codemode.config.programs import find_program, widen_path

# The gateway's environment holds other servers' credentials, so a server inherits only what programs need to run.
_INHERITED_VARIABLES = frozenset(
    """HOME LOGNAME PATH SHELL TERM USER LANG LC_ALL LC_CTYPE TZ TMPDIR DISPLAY WAYLAND_DISPLAY XDG_RUNTIME_DIR
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME HTTP_PROXY HTTPS_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR
    NODE_EXTRA_CA_CERTS APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA
    PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT TEMP TMP USERDOMAIN USERNAME USERPROFILE
    WINDIR""".split()  # noqa: SIM905
)
_PACKAGE_BY_PROGRAM = {"npx": "Node.js", "node": "Node.js", "uvx": "uv", "uv": "uv", "docker": "Docker", "bunx": "Bun"}


def resolve_command(server: McpServer, private_env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the server's argv and environment. Raises `UpstreamError` if its program or folder is missing."""
    if server.cwd and not server.cwd.is_dir():
        raise UpstreamError(f"its cwd, {server.cwd}, is not a folder")

    configured = server.command or ""
    command = configured
    extra_folders = []
    if os.path.dirname(configured):
        command = os.path.abspath(os.path.join(server.cwd or "", configured))
        extra_folders.append(os.path.dirname(command))  # An npx that is given by its path needs the node beside it.

    env = _environment(server, private_env)
    env["PATH"] = widen_path(env.get("PATH", ""), extra_folders)
    program = find_program(command, env["PATH"])
    if program is None:
        raise UpstreamError(_explain_not_found(configured, command))
    return [program, *server.args], env


def _environment(server: McpServer, private_env: dict[str, str]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED_VARIABLES}
    env |= server.inherited
    env |= private_env
    for name, value in server.env.items():
        if sys.platform == "win32":  # There, names ignore case, and `os.environ` has them in upper case.
            name = name.upper()
        env[name] = value
    return env


def _explain_not_found(configured: str, resolved: str) -> str:
    if os.path.dirname(resolved) and os.path.exists(resolved):
        return f"the command {configured!r} is not an executable file"
    if " " in configured and not os.path.isabs(configured):
        advice = 'put only the program in "command", and the rest in "args"'
    else:
        advice = f'install {_PACKAGE_BY_PROGRAM.get(configured, "it")}, or give its full path in "command"'
    return f"the command {configured!r} was not found; {advice}"
