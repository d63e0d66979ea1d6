"""`install`: a host's servers move into a gateway config, and one entry takes their place."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp_codemode.cli.hosts import changes, editing, moving, record, table
from mcp_codemode.cli.hosts.changes import File
from mcp_codemode.cli.hosts.record import Installation, Original, Snapshot
from mcp_codemode.cli.hosts.table import Host
from mcp_codemode.config import dialects, load_config
from mcp_codemode.errors import CodemodeError, ConfigError
from mcp_codemode.files import cache_dir, config_dir, state_dir


def install(
    host: str, *, config: Path | None, host_config: Path | None, dry_run: bool, yes: bool, warm: Callable[[Path], None]
) -> int:
    """Show the change, ask, and make it. Returns the exit code."""
    app = table.find(host)
    theirs = File.open(changes.absolute(host_config or app.user_file()))
    folder = record.folder_for(host, theirs.path)
    earlier = record.load(folder)
    present, served = changes.gateway_entry(app, theirs)
    user_level = theirs.path.resolve() == app.user_file().resolve()
    private = config_dir() / f"{host if user_level else folder.name}.json"
    in_use = earlier.config if earlier else served if served and served.exists() else None
    ours = File.open(changes.absolute(config or in_use or private), private=True)
    _check(app, theirs, ours, in_use)

    name = present or _free_name(theirs.servers(app.section))
    moved, staying = _sort(app, theirs, ours, present)
    old_entry = theirs.servers(app.section).get(name, {})
    entry = _entry(app, ours.path, moved, old_entry)
    for server, reason in staying.items():
        print(f"{server} stays in {app.title}: {reason}.")
    if present and not moved and ours.raw and all(old_entry.get(key) == entry[key] for key in ("command", "args")):
        print(f"{app.title} already uses the gateway, with {ours.path}. There is nothing to move.")
        return 0

    edited = editing.edit(theirs.document, app.section, [*moved, name], {name: editing.Server(entry)})
    key, allowed = changes.allow_list(edited)
    if allowed and name not in allowed:
        edited = editing.set_listed(edited, key, name, True)
    added = {server: editing.Server(raw) for server, raw in moved.items() if server not in ours.servers(ours.section)}
    if earlier and ours.raw is None:
        added = {server: editing.Server(original.moved) for server, original in earlier.servers.items()} | added
    filled = editing.edit(ours.document, ours.section, (), added)
    new_host = edited.encode(edited.text)
    new_config = filled.encode(filled.text) or (b"[mcpServers]\n" if filled.toml else b'{\n  "mcpServers": {}\n}\n')
    theirs.check_writable()
    ours.check_writable()

    _show(app, theirs.path, ours.path, moved, name, entry)
    if (code := changes.refusal(dry_run=dry_run, yes=yes)) is not None:
        return code
    changes.check_unchanged(theirs, ours)
    memory = Installation(config=ours.path, owns_config=ours.raw is None or ours.path == private)
    if earlier:
        # The backups of a first install no longer describe either file, so only its servers are carried on.
        memory = earlier.model_copy(update={"host_before": None, "config_before": None}, deep=True)
    elif present and not memory.owns_config:
        memory.replaced[name] = _original(app, theirs, name, {})
    for server, raw in moved.items():
        memory.servers[server] = _original(app, theirs, server, raw)
        memory.servers[server].was_there = server not in added and not memory.owns_config
    try:
        host_before, config_before = _snapshot(folder, theirs, new_host), _snapshot(folder, ours, new_config)
        if not earlier:
            memory.host_before, memory.config_before = host_before, config_before
        record.save(folder, memory)
        try:
            changes.write_all((ours, new_config), (theirs, new_host))
        except OSError:
            if earlier:
                record.save(folder, earlier)
            else:
                record.forget(folder)
            raise
    except OSError as error:
        raise changes.unwritable(error) from None

    print(f"Installed. Backups are in {folder}.", flush=True)
    try:
        warm(ours.path)
    except CodemodeError as error:
        print(f"The caches were not warmed, so the first start is slower: {error}", file=sys.stderr)
    for server in (server for server, entry in moved.items() if "oauth" in entry):
        login = shlex.join(["mcp-codemode", "login", server, "--config", str(ours.path)])
        print(f"{server} needs a new login, since {app.title} keeps its tokens and any secret not in its file: {login}")
    undo = ["mcp-codemode", "uninstall", host, *([] if user_level else ["--host-config", str(theirs.path)])]
    print(f"Restart {app.title} to use the gateway. To go back: {shlex.join(undo)}")
    return 0


def _check(app: Host, theirs: File, ours: File, in_use: Path | None) -> None:
    if theirs.raw is None and ours.raw is None:
        advice = f"Add a server in {app.title} first, or name its file with --host-config."
        raise ConfigError(f"{theirs.path} does not exist, so there is nothing to move. {advice}")
    if ours.path.resolve() == theirs.path.resolve():
        raise ConfigError(f"{ours.path} is the host's own file. Name it with --host-config, not with --config.")
    if in_use and in_use.resolve() != ours.path.resolve():
        raise ConfigError(f"{app.title} already uses the gateway config {in_use}. Uninstall first, or drop --config.")
    if ours.document.data:
        load_config(ours.path)


def _free_name(servers: dict[str, Any]) -> str:
    name = "codemode"
    while name in servers:
        name += "-gateway"
    return name


def _sort(app: Host, theirs: File, ours: File, gateway: str | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The entries that move, in the gateway's spelling, and the reason for each that stays."""
    taken = ours.servers("openapi") | {entry.name: entry.raw for entry in dialects.entries(ours.document.data)}
    moved, staying = {}, {}
    for name in (name for name in theirs.servers(app.section) if name != gateway):
        try:
            entry = moving.into_gateway(app, theirs.document, name)
            if dialects.starts_gateway(entry.get("command", ""), entry.get("args", []), theirs.path.parent):
                raise moving.Stays("it is another entry for this gateway")
            if name in taken and taken[name] not in (entry, theirs.servers(app.section)[name]):
                raise moving.Stays(f"{ours.path} has a different server of that name")
            moved[name] = taken.get(name, entry)
        except moving.Stays as reason:
            staying[name] = str(reason)
    return moved, staying


def _entry(app: Host, config: Path, moved: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """The gateway's entry, which must start with nothing but what the host gives it."""
    env = dict(old.get("env") or {})
    # A host started from the desktop has a PATH without npx, uvx, or the node that they need.
    folders = [*os.environ.get("PATH", os.defpath).split(os.pathsep), *str(env.get("PATH", "")).split(os.pathsep)]
    env["PATH"] = os.pathsep.join(dict.fromkeys(folder for folder in folders if os.path.isabs(folder)))
    for kind, folder in (("CACHE", cache_dir()), ("STATE", state_dir())):
        if os.environ.get(f"MCP_CODEMODE_{kind}_DIR") or os.environ.get(f"XDG_{kind}_HOME"):
            env[f"MCP_CODEMODE_{kind}_DIR"] = str(folder)
    names = sorted({name for raw in moved.values() for name in moving.variables_of(dialects.translate(raw, ()))})
    entry = dict(app.extras) | old | ({"type": "stdio"} if app.typed else {})
    # -P keeps the host's current folder, which may be anyone's project, off the import path.
    entry |= {"command": sys.executable, "args": ["-P", "-m", "mcp_codemode", "serve", "--config", str(config)]}
    if app.forwards_by_name and names:
        entry["env_vars"] = [*old.get("env_vars", ()), *(n for n in names if n not in old.get("env_vars", ()))]
    elif app.variable:
        # Claude Code refuses an entry whose variable is unset, which would now cost every server.
        suffix = ":-" if app is table.HOSTS["claude-code"] else ""
        env |= {name: app.variable.replace("NAME", name + suffix) for name in names if name not in env}
    return entry | {"env": env}


def _show(app: Host, file: Path, config: Path, moved: dict[str, Any], name: str, entry: dict[str, Any]) -> None:
    """Names only: any value in a host's file may be a secret."""
    print(f"In {file}:")
    for server, raw in moved.items():
        print(f"  - {server}{' (disabled)' if raw.get('disabled') else ''} moves to {config}")
    print(f"  + {name}: {shlex.join([entry['command'], *entry['args']])}")
    print(f"    with the variables {', '.join([*entry['env'], *map(str, entry.get('env_vars', ()))])}")
    print(
        f"{app.title} will see one tool, execute_code, so its per-tool prompts become one prompt per script.\n"
        'The gateway asks again only before a destructive tool, or as "policy" in its config says.'
    )


def _original(app: Host, file: File, name: str, moved: dict[str, Any]) -> Original:
    source = editing.source_of(file.document, app.section, name)
    return Original(data=file.servers(app.section)[name], source=source, moved=moved)


def _snapshot(folder: Path, file: File, written: bytes) -> Snapshot:
    backup = None if file.raw is None else record.back_up(folder, file.path.name, file.raw).name
    return Snapshot(backup=backup, written=record.digest(written))
