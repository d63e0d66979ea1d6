"""Finds the values in a config that are secrets, and decides which of them can be masked."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote

from mcp_codemode.common.secrets import MIN_DECLARED_CHARS, MIN_GENERATED_CHARS, MIN_SECRET_CHARS
from mcp_codemode.config.generated_passwords import looks_random
from mcp_codemode.config.models import BasicAuth, ClientCredentials, McpServer, OpenApiServer
from mcp_codemode.config.secret_names import is_secret_name, is_secret_option, may_be_secret_name

_SCHEME_AND_TOKEN = re.compile(r"(?:bearer|basic|token|bot|api-?key)\s+(\S+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# The value is in a lookahead, so that a parameter inside another's value is found too.
_PARAMETER = re.compile(r"(?<![\w-])([\w-]++)=(?=([^&#\s]+))")
_QUERY_KEY = re.compile(r"[?&]key=([^&#\s]+)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(\w[\w-]*)(?:=|:\s*)(.+)")
_ASSIGNMENT_FLAGS = ("-e", "--env", "-H", "--header")
# Tokens whose prefix shows what they are, whatever their variable is called.
_PREFIXED_TOKEN = re.compile(
    r"(?:Bearer |xox[a-z]-|xapp-|gh[opsur]_|github_pat_|glpat-|[sr]k_(?:live|test)_)[\w.=+/-]{16,}"
)
_KEY_FILE = re.compile(r"(?:[~.]{0,2}/|[A-Za-z]:[/\\])[^\n]*\.(?:json|pem|key|p8|p12|pfx|txt|ya?ml)")
# Some APIs take their key as the username, with one of these in the password's place.
_FILLER_PASSWORDS = ("", "x", "api_token", "x-oauth-basic")
_ON_OFF_VALUES = ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null")


def maskable(detected: Iterable[str], declared: Iterable[str] = ()) -> frozenset[str]:
    """Return the secrets that ordinary data would not hold. A secret that the user has declared may be shorter."""
    values = {value for value in detected if _is_distinctive(value)}
    values |= {value for value in declared if len(value) >= MIN_DECLARED_CHARS}
    return frozenset(values)


def _is_distinctive(value: str) -> bool:
    if len(value) >= MIN_SECRET_CHARS:
        return True
    return len(value) >= MIN_GENERATED_CHARS and looks_random(value)


def unmasked_names(
    server: McpServer | OpenApiServer, variables: Mapping[str, str], masked: frozenset[str]
) -> list[str]:
    """Return the names of a server's variables and fields whose secrets are too short or plain to be masked."""
    found = []
    for name, value in variables.items():
        found += [(name, secret) for secret in in_variable(name, value)]
    found += _secrets_by_field(server)
    first_names: dict[str, str] = {}
    for name, secret in found:
        if secret in masked or "${" in secret or _is_ordinary_setting(name, secret):
            continue
        first_names.setdefault(secret, name)
    return list(dict.fromkeys(first_names.values()))


def _is_ordinary_setting(name: str, value: str) -> bool:
    """Recognise the likes of USE_TOKEN=true, MAX_TOKENS=4096, and the `theme=dark` among cookies."""
    if value.lower() in _ON_OFF_VALUES or "cookie" in name.lower():
        return True
    return value.isdecimal() and "tokens" in name.lower()


def in_server(server: McpServer | OpenApiServer, *, is_draft: bool = False) -> Iterator[str]:
    """Yield the secrets in a server's settings. A draft still has references to secrets that are not fetched."""
    may_have_references = is_draft or bool(server.problem or server.caller_secrets)
    for _, secret in _secrets_by_field(server):
        # A reference that is not filled in is no secret, and masking it would garble the message that names it.
        if may_have_references and "${" in secret:
            continue
        yield secret


def _secrets_by_field(server: McpServer | OpenApiServer) -> Iterator[tuple[str, str]]:
    """Yield each secret of a server, after the name of the header, variable or key that holds it."""
    if server.oauth and server.oauth.client_secret:
        yield "oauth.clientSecret", server.oauth.client_secret
    fields = [(name, in_variable(name, value)) for name, value in server.headers.items()]
    if isinstance(server, McpServer):
        fields += [(name, in_variable(name, value)) for name, value in server.env.items()]
        fields.append(("url", in_url(server.url or "")))
        fields.append(("args", _in_arguments(server.args)))
    else:
        fields.append(("spec", in_url(server.spec)))
        fields.append(("baseUrl", in_url(server.base_url or "")))
        fields += [(f"auth.{scheme}", _in_credential(credential)) for scheme, credential in server.auth.items()]
    for name, values in fields:
        for value in values:
            yield name, value


def in_variable(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in a header or an environment variable."""
    yield from in_url(value)
    if not _is_secret(name, value):
        return
    yield from token_forms(value)
    if "cookie" in name.lower():
        for cookie in value.split(";"):
            yield cookie.partition("=")[2].strip()


def _is_secret(name: str, value: str) -> bool:
    if _PREFIXED_TOKEN.fullmatch(value):
        return True
    if is_secret_name(name):
        return not _is_path(value)
    if not may_be_secret_name(name):
        return False
    return _SCHEME_AND_TOKEN.fullmatch(value) is not None or _looks_like_token(value)


def _looks_like_token(value: str) -> bool:
    """Return whether a value has a run that mixes digits with letters, or a very long run with capitals."""
    if "://" in value or "@" in value or _is_path(value):
        return False
    for run in re.findall("[A-Za-z0-9]{10,}", value):
        if re.search(r"\d[A-Za-z]", run):
            return True
        if len(run) >= 24 and run != run.lower():
            return True
    return False


def in_url(text: str) -> Iterator[str]:
    """Yield the password and the secret parameters of any URL in a text, both as written and decoded."""
    found = _URL_PASSWORD.findall(text) + _QUERY_KEY.findall(text)
    for name, value in _PARAMETER.findall(text):
        if is_secret_option(name) and not _is_path(value):
            found.append(value)
    for secret in found:
        yield secret
        yield unquote(secret)


def _in_credential(credential: str | BasicAuth | ClientCredentials) -> Iterator[str]:
    if isinstance(credential, str):
        yield from token_forms(credential)
    elif isinstance(credential, ClientCredentials):
        yield credential.client_secret
    elif credential.password.lower() in _FILLER_PASSWORDS:
        yield credential.username
    else:
        yield credential.password


def _in_arguments(args: Sequence[str]) -> Iterator[str]:
    """Yield the secrets in the likes of `--api-key X`, `-e API_KEY=X` and `--header "Authorization: Bearer X"`."""
    for previous, argument in pairwise(["", *args]):
        yield from in_url(argument)
        if _takes_secret(previous):
            if not argument.startswith("--") and not _is_path(argument):
                yield from token_forms(argument)
        elif previous in _ASSIGNMENT_FLAGS:
            assignment = _ASSIGNMENT.fullmatch(argument)
            if assignment:
                yield from in_variable(assignment[1], assignment[2])


def _takes_secret(flag: str) -> bool:
    return flag.startswith("-") and "=" not in flag and is_secret_option(flag)


def _is_path(value: str) -> bool:
    """Return whether a value names the file that holds a secret, as GOOGLE_APPLICATION_CREDENTIALS does."""
    if _KEY_FILE.fullmatch(value):
        return True
    return os.path.isabs(value) and os.path.exists(value)


def token_forms(value: str) -> Iterator[str]:
    """Yield a secret, and for one such as `Bearer X`, also the token alone."""
    value = value.strip()
    yield value
    match = _SCHEME_AND_TOKEN.fullmatch(value)
    if match:
        yield match[1]
