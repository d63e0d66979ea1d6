"""One caller's credentials for the servers: the secrets from the config or the console, and the OAuth logins."""

import asyncio
import hashlib
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote, urlencode

from mcp_codemode.common import jsonio
from mcp_codemode.common.callers import CONFIGURED_PREFIX, short_id
from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.upstreams.base import NO_ACCOUNT
from mcp_codemode.upstreams.login_storage import LoginNote

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthStore, StoreKey

    from mcp_codemode.store.team.credentials import CredentialStore, StoredCredential

SecretState = Literal["configured", "stored", "unreadable", "missing"]
"""Where a caller's secret comes from. One is "unreadable" if it was stored with another `encryptionKey`."""


class CallerAccount:
    """What this gateway knows of one caller's credentials. Without a `store`, those are the config's alone."""

    def __init__(self, name: str, store: "CredentialStore | None" = None, console_url: str | None = None) -> None:
        self.name = name
        self.store = store
        self.console_url = console_url
        self.configured_secrets: Mapping[str, str] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._stored: dict[str, StoredCredential] = {}
        self._revision = ""
        self._loading = asyncio.Lock()

    async def follow(self, revision: str) -> None:
        """Load the stored credentials, unless they were loaded at this revision. Raises `StoreError`."""
        if revision == self._revision:
            return
        async with self._loading:
            if revision != self._revision:
                await self._load()
                self._revision = revision

    @property
    def secrets(self) -> dict[str, str]:
        """The caller's secrets by name. The config's win over those that the caller has entered."""
        entered = {}
        for key, credential in self._stored.items():
            kind, _, name = key.partition(" ")
            if kind == "secret" and credential.value is not None:
                entered[name] = credential.value
        return entered | dict(self.configured_secrets)

    def secret_state(self, name: str) -> SecretState:
        if name in self.configured_secrets:
            return "configured"
        credential = self._stored.get(_secret_key(name))
        if credential is None:
            return "missing"
        return "unreadable" if credential.value is None else "stored"

    async def save_secret(self, name: str, value: str | None) -> None:
        """Store a secret, or delete it if `value` is None. Raises `Refusal` or `StoreError`."""
        await self.save(_secret_key(name), value)

    def missing_secrets(self, server: McpServer | OpenApiServer) -> list[str]:
        return [name for name in server.caller_secrets if self.secret_state(name) in ("missing", "unreadable")]

    def credentials_id(self, name: str, server: McpServer | OpenApiServer) -> str:
        """Return a digest that changes with the credentials that a server would get. It is empty if there are none."""
        if self.missing_secrets(server):
            return ""
        parts = []
        for secret in server.caller_secrets:
            if secret in self.configured_secrets:
                parts.append(self.configured_secrets[secret])
            else:
                parts.append(self._stored[_secret_key(secret)].id)
        login_id = self.login_storage(name, server).login_id
        if login_id:
            parts.append(login_id)
        return _digest(parts) if parts else ""

    def login_storage(self, name: str, server: McpServer | OpenApiServer) -> "CallerLoginStorage":
        """`server` is as the config has it. A login holds for no other address or client under the same name."""
        address = [server.url] if isinstance(server, McpServer) else [server.spec, server.base_url]
        client_id = server.oauth.client_id if server.oauth else None
        is_offered = self.name == NO_ACCOUNT or server.oauth is not None or not server.caller_secrets
        return CallerLoginStorage(self, name, _digest([name, *address, client_id]), is_offered=is_offered)

    def link(self, server: str) -> str | None:
        """Return the address of the caller's Accounts page. It names the caller, and refuses any other visitor."""
        if self.console_url is None:
            return None
        return f"{self.console_url}/accounts?{urlencode({'for': short_id(self.name), 'server': server})}"

    def advice_for_secrets(self, server: str, missing: list[str]) -> str:
        names = " and ".join(missing)
        link = self.link(server)
        if link:
            return f"it needs the user's own {names}: ask them to enter that at {link}"
        caller = self.name.removeprefix(CONFIGURED_PREFIX)
        return (
            f"it needs this caller's {names}, which the operator can add under codemode.http.callers.{caller}.secrets"
        )

    def read(self, key: str) -> str | None:
        credential = self._stored.get(key)
        return credential.value if credential else None

    async def save(self, key: str, value: str | None) -> None:
        if self.store is None:
            return
        await self.store.save(self.name, key, value)
        async with self._loading:
            await self._load()

    async def _load(self) -> None:
        assert self.store
        self._stored = await self.store.load(self.name)
        self.on_change()


class CallerLoginStorage:
    """A `LoginStorage` among a caller's encrypted credentials."""

    def __init__(self, account: CallerAccount, server: str, key: str, *, is_offered: bool) -> None:
        self.is_offered = is_offered
        self.user_id = f"{short_id(account.name)}-{key}"
        self._account = account
        self._server = server
        self._key = key

    @property
    def login_id(self) -> str | None:
        return self._account.read(f"login {self._key}")

    @property
    def advice(self) -> str:
        if self._account.name == NO_ACCOUNT:
            return "each caller logs in with their own account"
        link = self._account.link(self._server)
        if link:
            return f"ask the user to log in at {link}"
        return (
            "each caller has their own, and logs in on the console, which the operator turns on with "
            'codemode.http.publicUrl. Or the operator can share theirs, with "shared": true on the server'
        )

    @property
    def redirect_uri(self) -> str | None:
        """Each server has its own, so that one authorization server's answer cannot pass for another's."""
        if self._account.console_url is None:
            return None
        return f"{self._account.console_url}/callback/{quote(self._server, safe='')}"

    def token_store(self) -> "OAuthStore":
        assert self._account.store
        return _CallerTokens(self._account.store, self._account.name)

    def may_have_tokens(self) -> bool:
        return self.login_id is not None

    async def wait_for_change(self) -> None:
        await asyncio.Event().wait()  # A caller's new login replaces the upstream that waits here.

    async def note_login(self) -> None:
        await self._account.save(f"login {self._key}", uuid.uuid4().hex)

    async def note_logout(self) -> None:
        await self._account.save(f"login {self._key}", None)
        await self.write_note("challenge", None)

    def read_note(self, name: LoginNote) -> str | None:
        return self._account.read(f"{name} {self._key}")

    async def write_note(self, name: LoginNote, value: str | None) -> None:
        if value != self.read_note(name):
            await self._account.save(f"{name} {self._key}", value)


class _CallerTokens:
    """The SDK's `OAuthStore`, for one caller."""

    def __init__(self, store: "CredentialStore", caller: str) -> None:
        self._store = store
        self._caller = caller

    async def get(self, key: "StoreKey", /) -> str | None:
        return await self._store.get_token(self._caller, str(key))

    async def compare_and_set(
        self, key: "StoreKey", expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._store.swap_token(self._caller, str(key), expected, value, ttl)


def _secret_key(name: str) -> str:
    return f"secret {name}"


def _digest(parts: list[str | None] | list[str]) -> str:
    return hashlib.sha256(jsonio.dumps(parts)).hexdigest()[:32]
