"""Checks the settings for a team, under `codemode.http`, beyond what their types say."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from mcp_codemode.common.urls import is_secure_url
from mcp_codemode.config.models import Http, Oidc, Settings
from mcp_codemode.config.oauth import SCOPE
from mcp_codemode.config.validation import InvalidSetting

MIN_KEY_CHARS = 32

_KEY = ("codemode", "http")
_INSECURE_URL = "must be an https:// URL. Only a loopback address may have http://."
_DEFAULT_PORT = re.compile(r"^(https://.*):443$|^(http://.*):80$")


def checked_team_settings(http: Http) -> Http:
    """Return the settings with `publicUrl` spelt as browsers spell an origin. Raises `InvalidSetting`."""
    _check_callers(http)
    if http.encryption_key is not None and len(http.encryption_key) < MIN_KEY_CHARS:
        advice = f"must be {MIN_KEY_CHARS} or more random characters. `openssl rand -hex 32` makes one."
        raise InvalidSetting((*_KEY, "encryptionKey"), advice)
    if http.notify_url is not None and not re.fullmatch(r"https?://[^/\s]+\S*", http.notify_url):
        raise InvalidSetting((*_KEY, "notifyUrl"), "must be a URL that starts with http:// or https://.")
    if http.oidc:
        _check_oidc(http, http.oidc)
    if http.public_url is not None:
        return http.model_copy(update={"public_url": _origin(http.public_url)})
    if http.oidc or http.notify_url:
        advice = (
            'is required beside "oidc" or "notifyUrl". Give the address that people use, as in https://mcp.example.com.'
        )
        raise InvalidSetting((*_KEY, "publicUrl"), advice)
    return http


def team_secrets(http: Http) -> Iterator[str]:
    """Yield the values that are always secrets. A webhook's URL is one, since whoever has it can post."""
    for caller in http.callers.values():
        yield from caller.secrets.values()
    for value in (http.encryption_key, http.notify_url, http.oidc.client_secret if http.oidc else None):
        if value:
            yield value


def team_warnings(settings: Settings) -> Iterator[str]:
    """Yield the warnings that `doctor` shows."""
    http = settings.http
    policies = [settings.policy, *(group.policy for group in http.groups.values())]
    policies += [caller.policy for caller in http.callers.values() if caller.policy]
    if any(policy.second_person for policy in policies) and not can_ask_second_person(http):
        yield (
            "codemode.policy.secondPerson: nobody can approve these calls, so all are refused. "
            'Set codemode.http.publicUrl, and give a group "approver": true.'
        )
    if http.oidc and not http.oidc.client_id:
        yield 'codemode.http.oidc has no "clientId", so people cannot sign in to the console.'


def can_ask_second_person(http: Http) -> bool:
    return http.public_url is not None and any(group.approver for group in http.groups.values())


def _check_callers(http: Http) -> None:
    for name, caller in http.callers.items():
        for group in caller.groups:
            if group not in http.groups:
                advice = f'names "{group}", which is not under codemode.http.groups. Add it there, or correct it.'
                raise InvalidSetting((*_KEY, "callers", name, "groups"), advice)


def _check_oidc(http: Http, oidc: Oidc) -> None:
    if not is_secure_url(oidc.issuer):
        raise InvalidSetting((*_KEY, "oidc", "issuer"), _INSECURE_URL)
    if "/.well-known/" in oidc.issuer:
        raise InvalidSetting(
            (*_KEY, "oidc", "issuer"), "must be the issuer itself. Leave out /.well-known/ and the rest."
        )
    if oidc.client_secret and not oidc.client_id:
        raise InvalidSetting((*_KEY, "oidc", "clientId"), "is required beside a clientSecret. Add it.")
    if not all(map(SCOPE.fullmatch, oidc.scopes)):
        raise InvalidSetting((*_KEY, "oidc", "scopes"), "a scope is printable ASCII, without spaces or quotes.")
    if not http.groups:
        advice = 'is required beside "oidc", to say who may use the gateway. {"*": {}} admits all who can sign in.'
        raise InvalidSetting((*_KEY, "groups"), advice)


def _origin(url: str) -> str:
    if not is_secure_url(url):
        raise InvalidSetting((*_KEY, "publicUrl"), _INSECURE_URL)
    parts = urlsplit(url)
    has_more = parts.path.strip("/") or parts.query or parts.fragment
    if has_more or not re.fullmatch(r"[\w.:\[\]-]+", parts.netloc, re.ASCII):
        advice = "must be a scheme and a host alone, as in https://mcp.example.com. The gateway adds /mcp and /console."
        raise InvalidSetting((*_KEY, "publicUrl"), advice)
    return _DEFAULT_PORT.sub(r"\1\2", f"{parts.scheme}://{parts.netloc}".lower())
