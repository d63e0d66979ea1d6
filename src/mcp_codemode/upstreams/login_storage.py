"""Where a login is kept: in a folder for the user who runs the gateway, or in the team's store for a caller."""

import asyncio
import hashlib
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from mcp_codemode.common import files, jsonio
from mcp_codemode.common.callers import LOCAL
from mcp_codemode.common.shell import shell_line

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthStore

LoginNote = Literal["challenge", "issuer", "client"]
"""What is kept beside the tokens.

- "challenge": the server's latest request for more scopes, which the next login asks for.
- "issuer": the authorization server of the last login. Until the next, the client's secret goes only there.
- "client": the configured client. Every login writes it, so a folder without it is from a release that ignored that.
"""

NOTE_FILES: dict[LoginNote, str] = {"challenge": "step-up.json", "issuer": "issuer.json", "client": "client.json"}
_NOTE_VERSION = 1
_LOGIN_ID_FILE = "login-id"
_POLL_SECONDS = 0.5


class LoginStorage(Protocol):
    """The tokens and notes of one account on one server."""

    @property
    def user_id(self) -> str:
        """The name under which the SDK files the tokens."""

    @property
    def is_offered(self) -> bool:
        """False if the server takes a secret in place of a login, so that a refusal is about that secret."""

    @property
    def login_id(self) -> str | None:
        """A value that changes with each login, which may be another person's. Refreshing a token keeps it."""

    @property
    def advice(self) -> str:
        """How the user logs in. It completes "it needs a login: "."""

    @property
    def redirect_uri(self) -> str | None:
        """Where the browser returns to, unless that is for the server's settings to say."""

    def token_store(self) -> "OAuthStore": ...

    def may_have_tokens(self) -> bool:
        """Return False if nobody has logged in. This is quick, since every request asks."""

    async def wait_for_change(self) -> None:
        """Wait until someone may have logged in since the last `may_have_tokens`."""

    async def note_login(self) -> None: ...

    async def note_logout(self) -> None: ...

    def read_note(self, name: LoginNote) -> str | None: ...

    async def write_note(self, name: LoginNote, value: str | None) -> None: ...


def token_folder(url: str, client_id: str | None) -> Path:
    identity = f"{url}\0{client_id}" if client_id else url
    return files.state_dir() / "oauth" / hashlib.sha256(identity.encode()).hexdigest()[:32]


class LoginFolder:
    """A `LoginStorage` in the state folder. All of a user's gateways and commands share it."""

    user_id = LOCAL
    is_offered = True
    redirect_uri = None

    def __init__(self, folder: Path, server_name: str, config_path: Path | None) -> None:
        words = ["mcp-codemode", "login", server_name]
        if config_path:
            words += ["--config", str(config_path)]
        self.advice = f"run `{shell_line(words)}`"
        self._folder = folder
        self._last_store_times: list[int] = []

    @property
    def login_id(self) -> str | None:
        try:
            return (self._folder / _LOGIN_ID_FILE).read_text(encoding="ascii")
        except (OSError, ValueError):
            return None

    def token_store(self) -> "OAuthStore":
        from mcp.client.oauth import FileOAuthStore  # Importing the SDK takes a second.

        return FileOAuthStore(files.make_private(self._folder), encryption_key=None)

    def may_have_tokens(self) -> bool:
        self._last_store_times = self._store_times()
        return bool(self._last_store_times)

    async def wait_for_change(self) -> None:
        while self._store_times() == self._last_store_times:
            await asyncio.sleep(_POLL_SECONDS)

    async def note_login(self) -> None:
        files.write_atomically(self._folder / _LOGIN_ID_FILE, uuid.uuid4().hex.encode())

    async def note_logout(self) -> None:
        await self.write_note("challenge", None)

    def read_note(self, name: LoginNote) -> str | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = jsonio.loads((self._folder / NOTE_FILES[name]).read_bytes())
            if stored["version"] == _NOTE_VERSION:
                return str(stored[name])
        return None

    async def write_note(self, name: LoginNote, value: str | None) -> None:
        path = self._folder / NOTE_FILES[name]
        if value is None:
            path.unlink(missing_ok=True)
        else:
            files.write_atomically(path, jsonio.dumps({"version": _NOTE_VERSION, name: value}))

    def _store_times(self) -> list[int]:
        """Return the modification times of the token store's files. There are none if nobody has ever logged in."""
        with suppress(OSError):
            return [path.stat().st_mtime_ns for path in self._folder.glob("*.sqlite3")]
        return []
