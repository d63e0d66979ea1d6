"""Parses one server's entry into settings that are ready to start.

An entry that is wrong as written raises `InvalidSetting`. One that fails only in this environment, such as through an
unset variable, gives settings with a `problem`.
"""

import logging
import os
import re
import shutil
from typing import Any

from mcp_codemode.config import caller_references, dialects, secrets
from mcp_codemode.config.models import BasicAuth, ClientCredentials, McpServer, OpenApiServer, Server
from mcp_codemode.config.oauth import parse_oauth
from mcp_codemode.config.validation import (
    InvalidSetting,
    Key,
    as_object,
    format_key,
    keys_of,
    misspelt_keys,
    validate,
    warn_of_misspelt_keys,
)
from mcp_codemode.config.variables import CONTROL_IN_PATH, VariableExpander, expand_home, split_words

logger = logging.getLogger(__name__)

_DERIVED_KEYS = ("problem", "callerSecrets")
_COMMON_KEYS = [name for name in keys_of(Server) if name not in _DERIVED_KEYS]
_OPENAPI_KEYS = [name for name in keys_of(OpenApiServer) if name not in _DERIVED_KEYS]
_ON_OFF_KEYS = ["disabled", "enabled"]
_CODEX_KEYS = ["env_vars", "env_http_headers", "bearer_token_env_var"]
MCP_KEYS = [*_COMMON_KEYS, "command", "args", "env", "envFile", "inheritEnv", "cwd", "url", "type", *_CODEX_KEYS]
"""The keys of a translated MCP entry that the gateway acts on."""
_MCP_SPELLINGS = [*MCP_KEYS, *_ON_OFF_KEYS, *(name for names in dialects.SYNONYMS.values() for name in names)]

_TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "sse": "sse",
    "http": "http",
    "streamablehttp": "http",
    "remote": "http",
}
_UNSUPPORTED_TYPES = ("ws", "websocket", "sdk")
_HTTP_URL = re.compile(r"https?://[^/\s]+.*", re.IGNORECASE)


def parse_mcp_server(raw: Any, key: Key, expander: VariableExpander) -> McpServer:
    expander.entry_key = key
    entry = dialects.translate(raw, key)
    warn_of_misspelt_keys(entry, _MCP_SPELLINGS, key)
    if entry.get("envFile"):
        _load_env_file(entry["envFile"], (*key, "envFile"), expander)
    fields = _common_fields(entry, key, expander)
    fields |= _connection_fields(entry, key, expander)
    fields["problem"] = expander.describe_problems()
    fields["callerSecrets"] = sorted(expander.caller_secrets)
    fields["callerDir"] = expander.caller_dir
    server = validate(McpServer, fields, key)
    caller_references.check_server(server, key)
    _declare_secrets(server, server.env, key, expander)
    return server


def parse_openapi_server(raw: Any, key: Key, expander: VariableExpander) -> OpenApiServer:
    expander.entry_key = key
    if not isinstance(raw, dict):
        raise InvalidSetting(key, 'must be an object, such as {"spec": "openapi.json"}.')
    entry = dialects.translate(raw, key)
    warn_of_misspelt_keys(entry, [*_OPENAPI_KEYS, *_ON_OFF_KEYS], key)
    fields = _common_fields(entry, key, expander)
    fields["spec"] = _spec_location(entry.get("spec"), (*key, "spec"), expander)
    if "baseUrl" in entry:
        fields["baseUrl"] = _expand_url(str(entry["baseUrl"]), (*key, "baseUrl"), expander)
    if "allowOrigins" in entry:
        fields["allowOrigins"] = expander.expand_all(entry["allowOrigins"], (*key, "allowOrigins"))
    auth_key = (*key, "auth")
    auth = expander.expand_all(as_object(auth_key, entry.get("auth")), auth_key)
    fields["auth"] = {scheme: _parse_credential(value, (*auth_key, scheme)) for scheme, value in auth.items()}
    fields["problem"] = expander.describe_problems()
    fields["callerSecrets"] = sorted(expander.caller_secrets)
    server = validate(OpenApiServer, fields, key)
    caller_references.check_server(server, key)
    _declare_secrets(server, {}, key, expander)
    return server


def _common_fields(entry: dict[str, Any], key: Key, expander: VariableExpander) -> dict[str, Any]:
    """Return the fields that MCP servers and APIs share."""
    fields = {}
    for name in _COMMON_KEYS:
        if name in entry and name != "oauth":
            fields[name] = expander.expand_all(entry[name], (*key, name))
    if not _is_list_of_text(fields.get("secrets", [])):
        del fields["secrets"]  # It may be another program's setting.
        logger.warning('%s is ignored. It must be a list of names, such as ["DB_PASS"].', format_key((*key, "secrets")))
    ca_file = fields.get("caFile")
    if isinstance(ca_file, str):
        fields["caFile"] = expander.absolute_path(ca_file) if ca_file else None
    headers = fields.get("headers", {}) | _codex_headers(entry, key, expander)
    fields["headers"] = _checked_headers(headers, (*key, "headers"), expander)
    has_authorization = any(name.lower() == "authorization" for name in headers)
    if not entry.get("command") and not has_authorization:
        fields["oauth"] = parse_oauth(entry, (*key, "oauth"), expander)
    return fields


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _codex_headers(entry: dict[str, Any], key: Key, expander: VariableExpander) -> dict[str, str]:
    """Return the headers for which the entry names a variable, as Codex's entries do."""
    headers = {}
    for header, variable in entry.get("env_http_headers", {}).items():
        value = expander.lookup(variable)
        if value:
            headers[header] = value
    token_variable = entry.get("bearer_token_env_var")
    if token_variable:
        token = expander.lookup(token_variable)
        if token:
            headers["Authorization"] = f"Bearer {token}"
        else:
            expander.report_unset(token_variable, (*key, "bearer_token_env_var"))
    return headers


def _checked_headers(headers: dict[str, str], key: Key, expander: VariableExpander) -> dict[str, str]:
    trimmed = {name: value.strip() for name, value in headers.items()}
    for name, value in trimmed.items():
        # An HTTP library would refuse this too, but with the value in its message.
        if re.search(r"[\r\n\0]", value):
            expander.add_problem((*key, name), "holds a line break. Put the value on one line.")
    return trimmed


def _connection_fields(entry: dict[str, Any], key: Key, expander: VariableExpander) -> dict[str, Any]:
    """Return the fields that say how to reach an MCP server: a process to start, or a URL."""
    declared_type = re.sub("[-_]", "", entry.get("type", "")).lower()
    if declared_type in _UNSUPPORTED_TYPES:
        expander.add_problem((*key, "type"), f"{declared_type} is not supported. Use stdio, http or sse.")
        return {}
    transport = _TRANSPORTS.get(declared_type)
    if declared_type and transport is None:
        raise InvalidSetting((*key, "type"), 'must be "stdio", "http" or "sse".')
    command = entry.get("command", "")
    url = entry.get("url", "")
    if command and url and transport is None:
        raise InvalidSetting(key, 'has both "command" and "url". Remove one, or choose with "type".')
    if command.strip() and transport in (None, "stdio"):
        return _process_fields(entry, key, expander)
    if url and transport != "stdio":
        url = _expand_url(url, (*key, "url"), expander)
        return {"url": url, "transport": transport or _guess_transport(url)}
    if "settings" in entry or entry.get("source") == "extension":
        expander.add_problem(key, 'only its Zed extension can start it. Give it a "command" or a "url".')
        return {}
    raise InvalidSetting(key, _missing_connection_advice(entry, transport))


def _guess_transport(url: str) -> str:
    path = url.partition("?")[0].rstrip("/")
    return "sse" if path.endswith("/sse") else "http"


def _missing_connection_advice(entry: dict[str, Any], transport: str | None) -> str:
    if transport is None:
        advice = 'needs "command" (a program to start) or "url".'
    elif transport == "stdio":
        advice = 'needs "command".'
    else:
        advice = 'needs "url".'
    if "spec" in entry:
        return f'{advice} An API with a "spec" belongs under "openapi".'
    for name, guess in misspelt_keys(entry, ["command", "url"]).items():
        advice += f' Is "{name}" meant to be "{guess}"?'
    return advice


def _process_fields(entry: dict[str, Any], key: Key, expander: VariableExpander) -> dict[str, Any]:
    env = _environment(entry, key, expander)
    command = expander.expand(entry["command"], (*key, "command")).strip()
    args = []
    for index, text in enumerate(entry.get("args", ())):
        args.append(expander.expand(text, (*key, "args", index), server_env=env))
    cwd = expander.absolute_path(expander.expand(entry.get("cwd", ""), (*key, "cwd")))

    may_be_command_line = not args and " " in command
    if may_be_command_line and not os.path.exists(expander.absolute_path(command, cwd)):
        command, *args = _split_command(command)
    if _has_folder(command) and not os.path.isabs(command):
        command = str(expander.absolute_path(command, cwd))
    for name, text in (("command", command), ("cwd", str(cwd))):
        if re.search(r"[\0-\x1f]", text):
            raise InvalidSetting((*key, name), CONTROL_IN_PATH)
    return {
        "command": command,
        "args": [expand_home(text) for text in args],
        "env": env,
        "inheritEnv": expander.expand_all(entry.get("inheritEnv", False), (*key, "inheritEnv")),
        "cwd": cwd,
    }


def _environment(entry: dict[str, Any], key: Key, expander: VariableExpander) -> dict[str, str]:
    """Return a process's variables. `env` wins over `env_vars`, which wins over `envFile`."""
    env = dict(expander.env_file)
    for name in entry.get("env_vars", ()):
        value = expander.lookup(name)
        if value is not None:
            env[name] = value
    for name, text in entry.get("env", {}).items():
        env[name] = expand_home(expander.expand(text, (*key, "env", name)))
    return env


def _split_command(command: str) -> list[str]:
    """Split a whole command line, which Cursor accepts as `command`. A path with spaces in it stays whole."""
    try:
        words = split_words(command)
    except ValueError:
        return [command]
    if not words:
        return [command]
    if shutil.which(words[0]) or not _has_folder(command.split()[0]):
        return words
    return [command]


def _has_folder(command: str) -> bool:
    return "/" in command or "\\" in command


def _load_env_file(name: str, key: Key, expander: VariableExpander) -> None:
    from mcp_codemode.config import env_files  # Few configs need dotenv, and importing it takes time.

    name = expander.expand(name, key)
    path = expander.absolute_path(name)
    env_file = env_files.parse(expander.read_file(name, key))
    expander.env_file = env_file.variables
    for line, problem in env_file.problems.items():
        expander.add_problem(key, f"{path}, line {line}: {problem}")
    for line in env_file.ignored_lines:
        expander.warnings.append(f"{format_key(key)}: {path}, line {line}, is ignored: it is not NAME=value.")


def _expand_url(text: str, key: Key, expander: VariableExpander) -> str:
    url = expander.expand(text, key).strip()
    if _HTTP_URL.fullmatch(url):
        return url
    awaits_secret = bool(expander.unfetched) and "${" in url
    if awaits_secret or expander.problems:  # An earlier problem, such as an unset variable, is the better clue.
        return url
    error = InvalidSetting(key, "must be a URL that starts with http:// or https://.")
    # A WebSocket URL is valid in its host, and a variable may have another value elsewhere.
    is_wrong_as_written = url == text and not url.startswith(("ws://", "wss://"))
    if is_wrong_as_written:
        raise error
    expander.problems.append(error)
    return url


def _spec_location(written: Any, key: Key, expander: VariableExpander) -> str:
    if not isinstance(written, str) or not written:
        raise InvalidSetting(key, "must be the path or URL of an OpenAPI document.")
    spec = expander.expand(written, key)
    if _HTTP_URL.fullmatch(spec):
        return spec
    return str(expander.absolute_path(spec))


def _parse_credential(value: Any, key: Key) -> str | BasicAuth | ClientCredentials:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict):
        advice = 'must be a key or token in quotes, {"username", "password"} or {"clientId", "clientSecret"}.'
        raise InvalidSetting(key, advice)
    if any(str(name).lower().startswith(("client", "scope")) for name in value):
        return validate(ClientCredentials, value, key)
    return validate(BasicAuth, value, key)


def _declare_secrets(server: Server, env: dict[str, str], key: Key, expander: VariableExpander) -> None:
    """Record the values of the variables and headers that a server lists under `secrets`."""
    may_have_references = bool(expander.unfetched or expander.problems or expander.caller_secrets)
    for name in server.secrets:
        values = _values_named(name, env, server.headers, expander.looked_up)
        if not values:
            place = format_key((*key, "secrets"))
            expander.warnings.append(f"{place}: {name} is none of this server's variables or headers.")
        for value in values:
            if may_have_references and "${" in value:  # A reference that was not filled in is no secret.
                continue
            expander.declared_secrets.update(secrets.token_forms(value))


def _values_named(name: str, *mappings: dict[str, str]) -> list[str]:
    values = []
    for mapping in mappings:
        values += [value for key, value in mapping.items() if key.lower() == name.lower()]
    return values
