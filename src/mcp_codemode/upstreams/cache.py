"""Caches each MCP server's last listing, so that after a restart its tools can be described before it connects."""

import hashlib
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from mcp_codemode.common import files, jsonio
from mcp_codemode.common.callers import caller_folder, is_team_caller
from mcp_codemode.common.models import Listing
from mcp_codemode.common.startup_inputs import account_folders, lasting
from mcp_codemode.config.models import McpServer
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.masked import has_masked_tool_name
from mcp_codemode.upstreams.mcp.tools import tools_for_model

logger = logging.getLogger(__name__)

VERSION = 2
"""A file of any other version is ignored, and the server is listed anew."""
UNUSED_DAYS = 60
_DAY_SECONDS = 86400

_listings_in_use: WeakValueDictionary[bytes, Listing] = WeakValueDictionary()


class _NamedEntry(msgspec.Struct):
    """A tool or a prompt in a cache file."""

    name: str


class _ListingShape(msgspec.Struct):
    """What a cache file must hold, because the rest of the gateway relies on it without checking."""

    tools: list[_NamedEntry]
    instructions: str
    prompts: list[_NamedEntry]


class CachedListing:
    """The cache file of one account on one server.

    The file's name is a digest of the config's path, the server's settings and the folders where logins are kept.
    Secrets that are fetched later cannot be part of the name, so a digest of them is stored inside the file.
    """

    def __init__(self, config_path: Path | None, key: UpstreamKey, server: McpServer, credentials_id: str = "") -> None:
        """`credentials_id` stands for a caller's own secrets and login, which `server` does not have."""
        settings = server.model_copy(update={"inherited": lasting(server.inherited)}).model_dump()
        identity = f"{config_path}\0{files.state_dir()}\0{key.server}\0{key.account}\0{settings}{account_folders()}"
        folder = _folder()
        if is_team_caller(key.account):  # This folder is deleted when the caller is removed.
            folder = caller_folder(key.account) / "catalogs"
        self.path = folder / f"{_url_prefix(server.url or '')}-{_digest(identity + credentials_id)}.json"
        self._stored: bytes | None = None
        """The file's content when it was last read or written."""

    def load(self, secrets_digest: str | None = None) -> Listing | None:
        """Return the cached listing, or None if it is missing, damaged or was listed with other secrets."""
        try:
            self._stored = self.path.read_bytes()
            data = jsonio.loads(self._stored)
            if data["version"] != VERSION:
                return None
            if secrets_digest and data.get("secrets_digest") != secrets_digest:
                return None
            msgspec.convert(data, _ListingShape)
            return Listing(tools_for_model(data["tools"]), data["instructions"], tuple(data["prompts"]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def save(self, listing: Listing, secrets_digest: str | None = None) -> bool:
        """Store a listing that is already masked. Return whether it differs from the one stored before."""
        if has_masked_tool_name(listing):
            # Without its real name, such a tool could be neither called nor judged by policy.
            self._stored = None
            with suppress(OSError):
                self.path.unlink()
            return True

        data = _encode(listing, secrets_digest)
        has_changed = data != self._stored
        self._stored = data
        try:
            if has_changed or not self.path.exists():
                files.write_atomically(self.path, data, durable=False)
            elif _is_older_than(self.path, days=1):
                # This marks the file as used. Doing so at every start would invalidate other hosts' startup caches.
                os.utime(self.path)
        except OSError as error:
            logger.warning("The catalog could not be cached: %s", error)
        return has_changed


def pooled(listing: Listing) -> Listing:
    """Return an equal listing that another account has in memory, or else this one.

    Callers with equal listings then share the names, validators and search index that are made from it.
    """
    if any(tool.original for tool in listing.tools):  # Two listings that hold secrets are equal only when masked.
        return listing
    return _listings_in_use.setdefault(hashlib.sha256(_encode(listing, None)).digest(), listing)


def _encode(listing: Listing, secrets_digest: str | None) -> bytes:
    return jsonio.dumps(
        {
            "version": VERSION,
            "secrets_digest": secrets_digest,
            "tools": [tool.definition for tool in listing.tools],
            "instructions": listing.instructions,
            "prompts": listing.prompts,
        }
    )


def forget_url(url: str) -> None:
    """Delete the cached listings of the server at `url`. After a login or a logout, they may be another person's."""
    for path in _folder().glob(f"{_url_prefix(url)}-*"):
        path.unlink(missing_ok=True)


def forget_unused() -> None:
    """Delete the cached listings and the startup caches that have not been used for `UNUSED_DAYS`."""
    callers_listings = files.state_dir().glob("callers/*/catalogs/*")
    for path in [*_folder().glob("*"), *callers_listings, *files.startup_cache_dir().glob("*")]:
        with suppress(OSError):
            if _is_older_than(path, days=UNUSED_DAYS):
                path.unlink()


def _is_older_than(path: Path, *, days: int) -> bool:
    return path.stat().st_mtime < time.time() - days * _DAY_SECONDS


def _folder() -> Path:
    return files.cache_dir() / "catalogs"


def _url_prefix(url: str) -> str:
    return _digest(url)[:8]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
