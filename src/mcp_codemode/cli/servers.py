"""The `add` and `remove` commands. They change one entry, and leave every other character of the config as it is."""

import os
import sys
from pathlib import Path
from typing import Any

import anyio

from codemode_stubgen import python_names
from mcp_codemode.calls.policy import PolicyRules
from mcp_codemode.catalog.live_catalog import LiveCatalog
from mcp_codemode.catalog.suggestions import nearest
from mcp_codemode.cli.install import changes, text_edits
from mcp_codemode.cli.install.changes import ChangedFile
from mcp_codemode.cli.lifetime import CONNECT_SECONDS, run_until_signalled
from mcp_codemode.cli.reload import gateways_on, reload_all
from mcp_codemode.common.budgets import count
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.common.shell import shell_line
from mcp_codemode.config import dialects, find_config, parse_config
from mcp_codemode.config.documents import ConfigDocument
from mcp_codemode.config.models import Config
from mcp_codemode.config.validation import InvalidSetting, Key, as_object, format_key
from mcp_codemode.upstreams.gateway_group import GatewayUpstreams


def add(config: Path | None, name: str, *, command: list[str], url: str | None, spec: str | None) -> int:
    file = ChangedFile.open(find_config(config))
    keys = _server_keys(file.document)
    config_option = ["--config", file.path] if config else []
    remove_command = shell_line(["mcp-codemode", "remove", name, *config_option])
    if not name.strip() or not name.isprintable():
        raise ConfigError(f"{name!r} cannot be a server's name. Use a short word, such as github.")
    if name in keys:
        raise ConfigError(
            f"{file.path} has {format_key(keys[name])} already. To replace it, first run `{remove_command}`."
        )
    if dialects.opencode_servers(file.document.data):
        raise ConfigError(
            f"{file.path} is opencode's, which refuses our keys. Edit it, then run `mcp-codemode reload`."
        )

    section = "openapi" if spec else file.section
    entry = text_edits.ServerText(_entry(command, url, spec))
    edited = text_edits.edit(file.document, section, (), {name: entry})
    has_lost_servers = bool(keys.keys() - _server_keys(edited).keys())
    if has_lost_servers:
        raise ConfigError(f'{file.path} has its servers at the top. Put them under "mcpServers". Nothing was changed.')
    new_config = _parse_with_new_server(edited, file.path, name)
    _check_python_names(new_config, name)
    _write(file, edited)
    print(f"Added {name} to {file.path}.", flush=True)

    exit_code = run_until_signalled(_try_server(new_config, name))
    if exit_code == 1:
        print(f"It stays in the config. Fix its entry there and run `mcp-codemode reload`, or run `{remove_command}`.")
    return max(exit_code, reload_all(gateways_on(file.path)))


def remove(config: Path | None, name: str) -> int:
    file = ChangedFile.open(find_config(config))
    if file.raw is None:
        raise ConfigError(f"{file.path} does not exist.")
    keys = _server_keys(file.document)
    if name not in keys:
        suggestions = nearest(name, list(keys), 1)
        if suggestions:
            raise ConfigError(f"{file.path} has no server {name!r}. Did you mean {suggestions[0]}?")
        raise ConfigError(f"{file.path} has no server {name!r}. It has: {', '.join(keys) or 'none'}.")
    key = keys[name]
    if len(key) != 2:  # Only an entry directly inside a top-level section can be edited.
        raise ConfigError(f"{file.path}: {format_key(key)} cannot be edited safely there. Delete it by hand.")
    _write(file, text_edits.edit(file.document, str(key[0]), [name], {}))
    print(f"Removed {name} from {file.path}.", flush=True)
    return reload_all(gateways_on(file.path))


def _server_keys(document: ConfigDocument) -> dict[str, Key]:
    """Return where each server is in the document, by its name, whether or not the server is turned on."""
    try:
        api_names = as_object(("openapi",), document.data.get("openapi"))
        keys = {entry.name: entry.key for entry in dialects.entries(document.data)}
    except InvalidSetting as mistake:
        raise document.error(mistake) from None
    for name in api_names:
        keys[name] = ("openapi", name)
    return keys


def _parse_with_new_server(edited: ConfigDocument, path: Path, name: str) -> Config:
    """Return the edited config, or raise `ConfigError` if the new server could not be used in it."""
    try:
        config = parse_config(edited.data, path.parent)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error} Nothing was changed.") from None
    if name not in config.servers:
        raise ConfigError(f"{name} would be left out: it starts this gateway, or is turned off. Nothing was changed.")
    problem = config.servers[name].problem
    if problem in config.mistakes:
        raise ConfigError(f"{problem} Nothing was changed.")
    return config.model_copy(update={"path": path})


def _check_python_names(config: Config, name: str) -> None:
    """Refuse a new server that would take another server's Python name."""
    before = python_names(config.servers.keys() - {name})
    after = python_names(config.servers)
    for other in before:
        if before[other] != after[other]:
            raise ConfigError(
                f"Scripts and policy know {other} as {before[other]}, which {name} would take. Choose another name."
            )


def _entry(command: list[str], url: str | None, spec: str | None) -> dict[str, Any]:
    """Return the config entry. Relative paths must keep starting at the current folder, not at the config's."""
    if spec:
        is_file = "://" not in spec and "${" not in spec
        if is_file:
            spec = os.path.abspath(os.path.expanduser(spec))
        return {"spec": spec}
    if url:
        return {"url": url}
    entry: dict[str, Any] = {"command": command[0], "args": command[1:]}
    if any(_is_relative_path(word.rpartition("=")[2]) for word in command):
        entry["cwd"] = os.getcwd()
    return entry


def _is_relative_path(word: str) -> bool:
    """A module for `python -m` counts, and so does a file that the server is yet to make."""
    if os.path.isabs(word):
        return False
    spellings = (word, f"{word}.py", word.partition(".")[0])
    return word.startswith(("./", "../", ".\\", "..\\")) or any(map(os.path.exists, spellings))


def _write(file: ChangedFile, edited: ConfigDocument) -> None:
    file.check_writable()
    changes.check_unchanged(file)
    try:
        file.write(edited.encode(edited.text))
    except OSError as error:
        raise changes.unwritable(error) from None


async def _try_server(config: Config, name: str) -> int:
    """Start only this server, and report how that went. A server that needs a login has not failed."""
    only_this_server = {
        "mcp_servers": {other: server for other, server in config.mcp_servers.items() if other == name},
        "openapi": {other: server for other, server in config.openapi.items() if other == name},
    }
    upstreams = GatewayUpstreams(config.model_copy(update=only_this_server))
    with upstreams.masker.masking_logs():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(upstreams.run)
            await upstreams.connected([name], CONNECT_SECONDS)
            [server] = LiveCatalog(upstreams).current.servers
            tasks.cancel_scope.cancel()
    if server.status.state not in ("ready", "idle"):
        print(f"The {server.state_text}", file=sys.stderr, flush=True)
        return 0 if server.status.state == "needs login" else 1

    print(f"It works, with {count(len(server.tools), 'tool')}. Scripts call it as tools.{server.python_name}.")
    policy = config.codemode.policy
    if policy.ask or policy.trust:  # With these set, a host may be leaving all the asking to the gateway.
        rules = PolicyRules(policy)
        allowed = [tool for tool in server.tools if rules.verdict(tool) == "allow"]
        print(f'The config\'s "policy" lets {len(allowed)} of them run without asking.')
    return 0
