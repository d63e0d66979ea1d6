"""Finds a config file and builds a `Config` from it. A `ConfigError` names the file, the key and the fix."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from mcp_codemode.common.errors import ConfigError
from mcp_codemode.common.files import config_dir
from mcp_codemode.common.startup_inputs import StartupInputs
from mcp_codemode.config import dialects, documents, secrets
from mcp_codemode.config.change_detector import config_digest
from mcp_codemode.config.deferred import DeferredServer
from mcp_codemode.config.dialects import ServerEntry
from mcp_codemode.config.documents import ConfigDocument
from mcp_codemode.config.gateway_command import starts_gateway
from mcp_codemode.config.inheritance import inherited_variables
from mcp_codemode.config.models import Config, McpServer, OpenApiServer, Settings
from mcp_codemode.config.servers import parse_mcp_server, parse_openapi_server
from mcp_codemode.config.settings import parse_settings
from mcp_codemode.config.team import team_warnings
from mcp_codemode.config.validation import (
    InvalidSetting,
    as_object,
    check_written_once,
    closest_spelling,
    format_key,
    keys_of,
)
from mcp_codemode.config.variables import VariableExpander, expand_home, workspace_of

logger = logging.getLogger(__name__)

S = TypeVar("S", McpServer, OpenApiServer)

_TOP_LEVEL_KEYS = [*(key[0] for key in dialects.SECTIONS), "openapi", "codemode"]
_SUFFIXES = (".json", ".jsonc", ".toml")
_GETTING_STARTED = """\
The smallest config is:

  {"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}

Or name a host's own file with --config, or run `mcp-codemode install HOST` to move a host's servers here."""
_NOT_MASKED = "is not masked, since ordinary data could hold so short or plain a value. Use a longer secret"


def find_config(path: str | Path | None = None) -> Path:
    """Return the config file to use, which need not exist.

    That is `path`, else the file that MCP_CODEMODE_CONFIG names, else config.json in the config folder, else the only
    config in that folder. If the folder has several, a `ConfigError` lists them.
    """
    named = path or os.environ.get("MCP_CODEMODE_CONFIG")
    if named:
        return Path(os.path.abspath(expand_home(str(named))))
    default = config_dir() / "config.json"
    if os.path.lexists(default):
        return default
    found = sorted(filter(_is_config, config_dir().glob("*")))
    if len(found) > 1:
        choices = "".join(f"\n  {file}" for file in found)
        raise ConfigError(f"There are {len(found)} configs. Name one with --config or MCP_CODEMODE_CONFIG:{choices}")
    return found[0] if found else default


def _is_config(file: Path) -> bool:
    return file.suffix in _SUFFIXES and not file.name.startswith(".") and file.is_file()


def load_config(path: str | Path | None = None) -> Config:
    """Read `path`, else the file that MCP_CODEMODE_CONFIG names, else the one in the user's config folder."""
    file = find_config(path)
    if not os.path.exists(file):
        raise ConfigError(f"{file} does not exist. {_GETTING_STARTED}")
    document = documents.parse(documents.read(file), file)
    if not document.text.strip():
        raise ConfigError(f"{file} is empty. {_GETTING_STARTED}")
    try:
        return _ConfigBuilder(document.data, file.parent, document).build()
    except InvalidSetting as error:
        raise document.error(error) from None


def parse_config(data: dict[str, Any], folder: Path) -> Config:
    """Build a config from data that is parsed already. Relative paths start at `folder`."""
    try:
        return _ConfigBuilder(data, folder.absolute(), None).build()
    except InvalidSetting as error:
        raise ConfigError(str(error)) from None


@dataclass
class _ParsedServer(Generic[S]):
    """A server's settings, with the entry that they came from and the expander that read them."""

    entry: ServerEntry
    settings: S
    expander: VariableExpander


class _ConfigBuilder:
    """Builds one `Config`. An invalid entry fails that server alone, unless no other server is left."""

    def __init__(self, data: dict[str, Any], folder: Path, document: ConfigDocument | None) -> None:
        self._data = data
        self._folder = folder
        self._document = document
        self._path = document.path if document else None
        self._mcp_servers: dict[str, _ParsedServer[McpServer]] = {}
        self._apis: dict[str, _ParsedServer[OpenApiServer]] = {}
        self._enabled: list[_ParsedServer[Any]] = []
        self._errors: list[InvalidSetting] = []
        self._expanders: list[VariableExpander] = []
        """One for the `codemode` block and one for each server, disabled servers included."""

    def build(self) -> Config:
        for section in _TOP_LEVEL_KEYS:
            check_written_once(self._data, section)
        settings = parse_settings(self._data.get("codemode"), self._new_expander())
        mcp_entries = list(dialects.entries(self._data))
        for entry in mcp_entries:
            self._add_mcp_server(entry)
        for name, raw in as_object(("openapi",), self._data.get("openapi")).items():
            self._add_api(ServerEntry(name, ("openapi", name), raw, dialects.is_entry_disabled(raw)))
        self._add_inherited_variables()
        self._check_servers()

        mistakes = self._log_mistakes(mcp_entries)
        masked = self._values_to_mask()
        return Config(
            mcp_servers={name: server.settings for name, server in self._mcp_servers.items()},
            openapi={name: api.settings for name, api in self._apis.items()},
            codemode=settings,
            path=self._path,
            secrets=masked,
            deferred=self._deferred_servers(),
            disabled=tuple(entry.name for entry in mcp_entries if entry.disabled),
            warnings=tuple(dict.fromkeys(self._warnings(settings, masked))),
            mistakes=mistakes,
            digest=config_digest(self._data),
            inputs=self._startup_inputs(),
        )

    def _new_expander(self, workspace: Path | None = None) -> VariableExpander:
        expander = VariableExpander(self._folder, workspace)
        self._expanders.append(expander)
        return expander

    def _add_mcp_server(self, entry: ServerEntry) -> None:
        workspace = entry.project
        if workspace is None and self._path:
            workspace = workspace_of(self._path)
        parsed = self._parse(entry, parse_mcp_server, McpServer(), self._new_expander(workspace))
        if entry.disabled:
            return
        server = parsed.settings
        if server.command and starts_gateway(server.command, server.args, server.cwd or self._folder):
            logger.warning("%s starts this gateway, so it is left out.", format_key(entry.key))
            return
        if entry.name in self._mcp_servers:
            earlier = format_key(self._mcp_servers[entry.name].entry.key)
            if not entry.project:
                raise InvalidSetting(entry.key, f"is a duplicate of {earlier}. Rename one of them.")
            logger.warning("%s takes the place of %s, as in Claude Code.", format_key(entry.key), earlier)
        self._mcp_servers[entry.name] = parsed

    def _add_api(self, entry: ServerEntry) -> None:
        parsed = self._parse(entry, parse_openapi_server, OpenApiServer(spec=""), self._new_expander())
        if entry.disabled:
            return
        if entry.name in self._mcp_servers:
            other = format_key(self._mcp_servers[entry.name].entry.key)
            raise InvalidSetting(entry.key, f"has the same name as {other}. Rename one of them.")
        self._apis[entry.name] = parsed

    def _parse(
        self, entry: ServerEntry, parse: Callable[..., S], placeholder: S, expander: VariableExpander
    ) -> _ParsedServer[S]:
        """Parse an entry. An invalid one becomes the `placeholder`, with the error as its `problem`.

        The secrets of a disabled or invalid server are collected too: they are in a file that a script might reach.
        """
        try:
            settings = parse(entry.raw, entry.key, expander)
        except InvalidSetting as error:
            with suppress(InvalidSetting):
                expander.expand_all(entry.raw, entry.key)
            if not entry.disabled:
                self._errors.append(error)
            settings = placeholder.model_copy(update={"problem": self._with_location(error)})
        expander.detected_secrets.update(secrets.in_server(settings, is_draft=bool(expander.unfetched)))
        parsed = _ParsedServer(entry, settings, expander)
        if entry.disabled:
            expander.warnings.clear()
        else:
            self._enabled.append(parsed)
        return parsed

    def _with_location(self, error: InvalidSetting) -> str:
        if self._document is None:
            return str(error)
        return str(self._document.error(error))

    def _add_inherited_variables(self) -> None:
        """Apply `inheritEnv`. What a server may inherit depends on all the others, so they must be parsed first."""
        for server in self._mcp_servers.values():
            if server.settings.inherit_env:
                inherited = inherited_variables(server.expander, self._expanders)
                server.settings = server.settings.model_copy(update={"inherited": inherited})

    def _check_servers(self) -> None:
        entries = [server.entry for server in self._mcp_servers.values()]
        entries += [api.entry for api in self._apis.values()]
        for entry in entries:
            if not entry.name.strip():
                raise InvalidSetting(entry.key[:-1], "a server's name is empty. Name it.")
        if self._errors and len(self._errors) >= len(entries):  # No working server is left.
            raise self._errors[0]

    def _log_mistakes(self, mcp_entries: list[ServerEntry]) -> dict[str, str]:
        """Log what is wrong but does not stop the config from loading, and return it for `Config.mistakes`."""
        mistakes = {}
        for error in self._errors:
            mistakes[str(error)] = self._with_location(error)
            logger.warning("%s", mistakes[str(error)])
        unread_keys = self._data.keys() - {entry.key[0] for entry in mcp_entries}
        for warning in _misplaced_key_warnings(unread_keys):
            mistakes[warning] = f"{self._path}: {warning}"
            logger.warning("%s", warning)
        if self._path and not self._mcp_servers and not self._apis:
            logger.warning('%s has no server that is turned on. Add one under "mcpServers" or "openapi".', self._path)
        return mistakes

    def _values_to_mask(self) -> frozenset[str]:
        detected: set[str] = set()
        declared: set[str] = set()
        for expander in self._expanders:
            detected |= expander.detected_secrets
            declared |= expander.declared_secrets
        for server in self._mcp_servers.values():
            for name, value in server.settings.inherited.items():
                detected.update(secrets.in_variable(name, value))
        return secrets.maskable(detected, declared)

    def _deferred_servers(self) -> dict[str, DeferredServer]:
        return _defer(self._apis, parse_openapi_server) | _defer(self._mcp_servers, parse_mcp_server)

    def _warnings(self, settings: Settings, masked: frozenset[str]) -> Iterator[str]:
        """Yield the warnings that `doctor` shows."""
        for expander in self._expanders:
            yield from expander.warnings
        for server in self._enabled:
            for name in secrets.unmasked_names(server.settings, server.expander.looked_up, masked):
                yield (
                    f"{format_key(server.entry.key)}: the secret in {name} {_NOT_MASKED}. To mask one of 4 characters "
                    'or more anyway, keep it in a variable and list that under this server\'s "secrets".'
                )
        if settings.store and not masked.issuperset(secrets.in_url(settings.store)):
            yield f"codemode.store: the password {_NOT_MASKED}."
        for name, caller in settings.http.callers.items():
            if caller.token not in masked:
                yield f"codemode.http.callers.{name}: the token {_NOT_MASKED}."
        yield from team_warnings(settings)

    def _startup_inputs(self) -> StartupInputs | None:
        paths: set[str] = set()
        variables: set[str] = set()
        for expander in self._expanders:
            if expander.fetched:  # Nothing shows when a command or the keychain would give another value.
                return None
            paths.update(map(str, expander.files_read))
            variables |= expander.variables_read
        inherits = any(server.settings.inherit_env for server in self._mcp_servers.values())
        return StartupInputs(sorted(paths), sorted(variables), inherits)


def _defer(servers: dict[str, _ParsedServer[S]], parse: Callable[..., S]) -> dict[str, DeferredServer]:
    """Return the servers that can start once their secrets have been fetched."""
    deferred = {}
    for name, server in servers.items():
        if server.expander.unfetched and not server.settings.problem:
            parse_again = partial(parse, server.entry.raw, server.entry.key)
            deferred[name] = DeferredServer(server.settings, server.expander, parse_again)
    return deferred


def _misplaced_key_warnings(names: set[str]) -> Iterator[str]:
    """Warn of top-level keys that were probably meant for the gateway. The rest may be a host's own."""
    for name in sorted(names - set(_TOP_LEVEL_KEYS)):
        guess = closest_spelling(name, _TOP_LEVEL_KEYS)
        if guess:
            yield f'"{name}" is ignored. Did you mean "{guess}"?'
        elif name in keys_of(Settings) and name != "version":
            yield f'"{name}" is ignored here. Move it under "codemode".'
