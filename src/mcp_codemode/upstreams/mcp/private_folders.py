"""Gives a caller's process home, data and temporary folders that no other caller's process is pointed to."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mcp_codemode.common import files
from mcp_codemode.common.errors import UpstreamError
from mcp_codemode.config.models import McpServer

_FOLDERS_IN_HOME = {
    "HOME": "",
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
_WINDOWS_FOLDERS_IN_HOME = {"USERPROFILE": "", "APPDATA": "AppData/Roaming", "LOCALAPPDATA": "AppData/Local"}

# Launchers keep their programs and settings in the real home folder. npm's cache is not among these, because `npx`
# installs a package there, and some servers write their data beside their code.
_LAUNCHER_PATHS = {
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "UV_CACHE_DIR": ".cache/uv",
    "UV_CONFIG_FILE": ".config/uv/uv.toml",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "UV_TOOL_DIR": ".local/share/uv/tools",
    "PIP_CONFIG_FILE": ".config/pip/pip.conf",
    "PYTHONUSERBASE": ".local",
    "DOCKER_CONFIG": ".docker",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "VOLTA_HOME": ".volta",
}


@contextmanager
def private_folders(server: McpServer) -> Iterator[dict[str, str]]:
    """Create the folders that a process needs, and yield the variables that name them. Raises `UpstreamError`."""
    with ExitStack() as stack:
        env = {}
        try:
            if server.caller_dir:
                _create_data_folder(server.caller_dir, server.cwd)
            if server.private_home:
                # The system's own folder has a short path, which leaves room for the name of a Unix socket.
                temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="mcp-", ignore_cleanup_errors=True))
                env = _launcher_variables() | _create_home(server.private_home)
                env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
                # Without this, the protocol's own memory server keeps everyone's data in one file beside its code.
                env["MEMORY_FILE_PATH"] = str(server.private_home / "memory.jsonl")
        except OSError as error:
            raise UpstreamError(f"its private folders cannot be made: {error}") from None
        yield env


def _create_data_folder(folder: Path, cwd: Path | None) -> None:
    files.make_private(folder)
    if cwd and cwd.is_relative_to(folder):
        files.make_private(cwd)


def _create_home(home: Path) -> dict[str, str]:
    folders = _FOLDERS_IN_HOME
    if sys.platform == "win32":
        folders = folders | _WINDOWS_FOLDERS_IN_HOME
    return {name: str(files.make_private(home / folder)) for name, folder in folders.items()}


def _launcher_variables() -> dict[str, str]:
    variables = {}
    for name, default in _LAUNCHER_PATHS.items():
        path = os.environ.get(name) or str(Path.home() / default)
        if os.path.exists(path):
            variables[name] = path
    return variables
