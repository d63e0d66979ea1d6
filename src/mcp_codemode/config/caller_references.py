"""`${caller:NAME}` and `${callerDir}`: where a server's entry may have them, and how a caller's values are filled in.

A caller chooses their own secret, so it may stand only where it cannot become a command, a path or a host. It is filled
in after the entry has been parsed, and so is never expanded or split.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from mcp_codemode.config.models import McpServer, Model, OpenApiServer
from mcp_codemode.config.secret_names import is_secret_name
from mcp_codemode.config.validation import InvalidSetting, Key

S = TypeVar("S", McpServer, OpenApiServer)

PLACEHOLDER = "no-caller-secret"
"""Takes the place of a caller's secret while a server is started only to list its tools."""

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_REFERENCE = re.compile(r"\$\{caller:(\w+)\}")
_SECRET_FIELDS = ("headers", "env", "auth", "url")
_FOLDER_FIELDS = ("args", "env", "cwd")
_ROUTING_HEADER = re.compile(r"host|forwarded|x-forwarded-.*|.*-(?:host|url|uri|endpoint|path)", re.IGNORECASE)
# A variable that names a place, or that a runtime takes code or options from.
_UNSAFE_VARIABLE = re.compile(
    r".*(?:PATH|HOME|DIR|DIRS|DIRECTORY|FOLDER|ROOT|FILE|CONFIG|URL|URI|HOST|HOSTNAME|SERVER|ENDPOINT|DOMAIN|ADDR|"
    r"ADDRESS|PORT|PROXY|REGISTRY|DSN|CONNECTION_?STRING|CMD|COMMAND|SHELL|EDITOR|BROWSER|PAGER|OPT|OPTS|OPTIONS|"
    r"FLAGS|ARGS|ENV|APPLICATION_CREDENTIALS|BASE|DB|CONNECTION|SOCK|SOCKET|ASKPASS|BIN|EXE|EXECUTABLE|SCRIPT)"
    r"|(?:LD_|DYLD_|PYTHON|NODE_|NPM_|UV_|PIP_|GIT_|BASH|PERL|RUBY|JAVA|DOTNET_|XDG_).*|TMP|TEMP|COMSPEC",
    re.IGNORECASE,
)
_CREDENTIAL_VARIABLE = re.compile(r".*(?:TOKEN|KEY|PASSWORD|SECRET)", re.IGNORECASE)
_PLACE_OR_COMMAND = re.compile(r"[/\\@;|&`]|(?:^|\s)-")
_PLAIN_VALUE = re.compile(r"\w[\w.@+=-]*", re.ASCII)
"""A value that has no room for a folder, a URL, an option or a second word."""
_ONLY_A_CREDENTIAL = "A caller chooses that value, so it cannot be part of a command, a path or a host."


def checked_name(body: str, key: Key, field: str | None) -> str:
    """Return the name in `${caller:NAME}`. Raises `InvalidSetting` if it is malformed, or may not be in this field."""
    name = body.removeprefix("caller:")
    if not _NAME.fullmatch(name):
        raise InvalidSetting(key, "the name in ${caller:NAME} takes letters, digits and underscores, and no default.")
    if field not in _SECRET_FIELDS:
        advice = 'Put it under "env", "headers" or "auth".'
        raise InvalidSetting(key, f"cannot hold ${{caller:{name}}}. {_ONLY_A_CREDENTIAL} {advice}")
    return name


def check_folder_field(key: Key, field: str | None) -> None:
    if field not in _FOLDER_FIELDS:
        raise InvalidSetting(key, 'cannot hold ${callerDir}. That is for the "args", "env" and "cwd" of a command.')


def check_server(server: McpServer | OpenApiServer, key: Key) -> None:
    """Raise `InvalidSetting` if a parsed entry would let a caller's secret be more than a credential."""
    has_caller_dir = isinstance(server, McpServer) and server.caller_dir is not None
    if server.shared and (server.caller_secrets or has_caller_dir):
        raise InvalidSetting((*key, "shared"), "a shared server cannot use ${caller:NAME} or ${callerDir}. Remove one.")
    if not server.caller_secrets:
        return
    for name, value in server.headers.items():
        if _REFERENCE.search(value) and _ROUTING_HEADER.fullmatch(name):
            raise InvalidSetting((*key, "headers", name), f"cannot hold a caller's secret. {_ONLY_A_CREDENTIAL}")
    if not isinstance(server, McpServer):
        return
    if _REFERENCE.search((server.url or "").partition("?")[0]):
        raise InvalidSetting((*key, "url"), f"can hold a caller's secret only in its query. {_ONLY_A_CREDENTIAL}")
    for name, value in server.env.items():
        if _REFERENCE.search(value) and (_is_unsafe_variable(name) or _PLACE_OR_COMMAND.search(value)):
            advice = "Pass the secret in a variable of its own, such as API_TOKEN."
            raise InvalidSetting((*key, "env", name), f"cannot hold a caller's secret. {_ONLY_A_CREDENTIAL} {advice}")


def _is_unsafe_variable(name: str) -> bool:
    return bool(_UNSAFE_VARIABLE.fullmatch(name)) and not _CREDENTIAL_VARIABLE.fullmatch(name)


def with_secrets(server: S, secrets: Mapping[str, str]) -> S:
    """Return the settings with a caller's secrets filled in. `secrets` has all of `server.caller_secrets`."""
    if not server.caller_secrets:
        return server

    def fill(text: str, encode: Callable[[str], str] = str) -> str:
        def value_of(reference: re.Match[str]) -> str:
            if reference[1] not in server.caller_secrets:
                return reference[0]  # It was escaped, or came from a variable's value.
            return encode(secrets[reference[1]])

        return _REFERENCE.sub(value_of, text)

    headers = _map_text(server.headers, fill)
    update: dict[str, Any] = {"headers": headers, "caller_secrets": ()}
    if isinstance(server, OpenApiServer):
        update["auth"] = _map_text(server.auth, fill)
    elif server.url:
        update["url"] = fill(server.url, lambda value: quote(value, safe=""))
    else:
        update["env"] = _map_text(server.env, fill)
        update["problem"] = server.problem or _problem_with_variables(server, secrets)
    for name, value in headers.items():
        # An HTTP library would refuse this too, but with part of the value in its message.
        if value != server.headers[name] and not (value.isascii() and value.isprintable()):
            update["problem"] = f"the secret for its header {name} holds a character that a header cannot"
    return server.model_copy(update=update)


def _problem_with_variables(server: McpServer, secrets: Mapping[str, str]) -> str | None:
    """Nobody knows what a program does with a variable that is not named as a credential, so it takes plain values."""
    for variable, text in server.env.items():
        if is_secret_name(variable) or variable in server.secrets:
            continue
        for name in _REFERENCE.findall(text):
            if name in server.caller_secrets and not _PLAIN_VALUE.fullmatch(secrets[name]):
                return (
                    f"{name} goes into the variable {variable}, so it may hold only letters, digits and . _ @ + = -. "
                    f'If that variable is for a credential, the operator can list it under the server\'s "secrets"'
                )
    return None


def with_placeholders(server: S) -> S:
    return with_secrets(server, dict.fromkeys(server.caller_secrets, PLACEHOLDER))


def without_placeholders(server: S) -> S:
    """Return the settings for a request that no caller makes, less the headers and credentials that need one."""
    update: dict[str, Any] = {"headers": _without_placeholder(server.headers)}
    if isinstance(server, OpenApiServer):
        update["auth"] = _without_placeholder(server.auth)
    return server.model_copy(update=update)


def with_folders(server: McpServer, *, data: Path, home: Path | None) -> McpServer:
    """Return a command's settings with one caller's folders, in place of the local user's."""
    update: dict[str, Any] = {"private_home": home}
    if server.caller_dir:

        def move(text: str) -> str:
            return text.replace(str(server.caller_dir), str(data))

        update["caller_dir"] = data
        update["args"] = tuple(map(move, server.args))
        update["env"] = _map_text(server.env, move)
        update["cwd"] = Path(move(str(server.cwd)))
    return server.model_copy(update=update)


def as_on_any_replica(server: McpServer | OpenApiServer) -> McpServer | OpenApiServer:
    """Return the settings to make a digest of. `${callerDir}` is in the state folder, which may differ by replica."""
    if isinstance(server, McpServer) and server.caller_dir:
        return with_folders(server, data=Path("${callerDir}"), home=None)
    return server


def _without_placeholder(table: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in table.items() if PLACEHOLDER not in repr(value)}


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to each text in a table, and in the fields of the credentials in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: _map_text(item, change) for name, item in value.items()}
    if isinstance(value, Model):
        return value.model_copy(update=_map_text(dict(value), change))
    return value
