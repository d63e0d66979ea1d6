"""Which values in a config are secrets."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from mcp_codemode.config.models import BasicAuth, ClientCredentials, McpServer, OpenApiServer

# Masking anything shorter would garble ordinary words and numbers in results.
_MIN_LENGTH = 12
SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|COOKIE|AUTHORIZATION", re.IGNORECASE)
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|api-?key)\s+(\S+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# In a flag or a query, "key" alone is too often a sort key or a file.
_CREDENTIAL = r"(?:token|secret|password|(?:api|access)[-_]?key)"
_FLAG = re.compile(rf"--?[\w-]*{_CREDENTIAL}", re.IGNORECASE)
_PARAMETER = re.compile(rf"(?:{_CREDENTIAL}|[?&]key)=([^&#\s]+)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(\w[\w-]*)(?:=|:\s*)(.+)")


def long_enough(values: Iterable[str]) -> frozenset[str]:
    return frozenset(value for value in values if len(value) >= _MIN_LENGTH)


def in_variable(name: str, value: str) -> Iterator[str]:
    """The secrets in a header or a variable."""
    yield from in_url(value)
    if SECRET_NAME.search(name):
        yield from _token(value)
        if "cookie" in name.lower():
            yield from (pair.partition("=")[2].strip() for pair in value.split(";"))


def in_url(text: str) -> Iterator[str]:
    for found in _URL_PASSWORD.findall(text) + _PARAMETER.findall(text):
        yield from (found, unquote(found))


def in_server(server: McpServer | OpenApiServer) -> Iterator[str]:
    # A reference that could not be filled in is no secret, and masking it would garble the message that names it.
    return (value for value in _in_fields(server) if not (server.problem and "${" in value))


def _in_fields(server: McpServer | OpenApiServer) -> Iterator[str]:
    for name, value in server.headers.items():
        yield from in_variable(name, value)
    if isinstance(server, McpServer):
        for name, value in server.env.items():
            yield from in_variable(name, value)
        yield from in_url(server.url or "")
        yield from _in_arguments(server.args)
        return
    yield from in_url(f"{server.spec} {server.base_url or ''}")
    for credential in server.auth.values():
        if isinstance(credential, BasicAuth):
            yield from (credential.username, credential.password)
        elif isinstance(credential, ClientCredentials):
            yield from (credential.client_id, credential.client_secret, *credential.scopes)
        else:
            yield from _token(credential)


def _in_arguments(args: Sequence[str]) -> Iterator[str]:
    """Tokens as in `--api-key X`, `-e API_KEY=X` and `--header "Authorization: Bearer X"`."""
    for flag, argument in zip(("", *args), args, strict=False):
        yield from in_url(argument)
        if _FLAG.fullmatch(flag) and not argument.startswith("--"):
            yield from _token(argument)
        elif flag in ("-e", "--env", "-H", "--header") and (match := _ASSIGNMENT.fullmatch(argument)):
            yield from in_variable(match[1], match[2])


def _token(value: str) -> Iterator[str]:
    yield value.strip()
    if match := _SCHEME.fullmatch(value.strip()):
        yield match[1]
