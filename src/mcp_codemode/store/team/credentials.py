"""Each caller's secrets and OAuth tokens, encrypted with the config's `encryptionKey`.

A stored value is a version byte, a nonce, and the AES-256-GCM encryption of a `_Plaintext`. Its space and key are
authenticated with it, so a value that is copied to another caller or another name cannot be read there.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from mcp_codemode.common.errors import Refusal
from mcp_codemode.store.team.base import TeamStore
from mcp_codemode.store.team.people import People

NO_KEY = "This gateway cannot store credentials, because its config has no codemode.http.encryptionKey."

_VERSION = b"\x01"
_NONCE_BYTES = 12
_KEY_PURPOSE = b"mcp-codemode credentials 1"


class _Plaintext(msgspec.Struct, omit_defaults=True):
    """What is encrypted. Stored by field name."""

    value: str
    expires: float | None = None


@dataclass(frozen=True)
class StoredCredential:
    """One of a caller's secrets, or a note on one of their logins."""

    id: str
    """A random value that changes whenever the credential is stored again."""
    value: str | None = field(repr=False)
    """None if it was stored with another key."""


class CredentialStore:
    """The credentials of all callers. Any method may raise `StoreError`, and one that stores may raise `Refusal`.

    Secrets and notes are loaded together, and again when the caller's `Person.revision` changes. Tokens are read at
    each use, since any replica may refresh them.
    """

    def __init__(self, store: TeamStore, people: People, key: str | None) -> None:
        self._store = store
        self._people = people
        self._cipher = None
        if key:
            self._cipher = AESGCM(HKDF(SHA256(), 32, salt=None, info=_KEY_PURPOSE).derive(key.encode()))

    @property
    def has_key(self) -> bool:
        return self._cipher is not None

    async def load(self, caller: str) -> dict[str, StoredCredential]:
        space = _credentials_space(caller)
        credentials = {}
        for key, data in (await self._store.items(space)).items():
            credentials[key] = StoredCredential(_nonce_of(data).hex(), self._decrypt(space, key, data))
        return credentials

    async def save(self, caller: str, key: str, value: str | None) -> None:
        """Store a secret or a note, or delete it if `value` is None."""
        space = _credentials_space(caller)
        await self._store.put(space, key, self._encrypt(space, key, value))
        person = await self._people.note_new_credentials(caller)
        if person.removed:  # The removal came between the caller's request and this write.
            await self.delete_all(caller)
            raise Refusal("Nothing was stored, because an admin has removed you from this gateway.")

    async def get_token(self, caller: str, key: str) -> str | None:
        space = _tokens_space(caller)
        (data,) = await self._store.get(space, [key])
        return self._decrypt(space, key, data)

    async def swap_token(
        self, caller: str, key: str, expected: str | None, value: str | None, seconds: float | None
    ) -> bool:
        """Store `value`, for `seconds` or for good, if `get_token` would return `expected`. Return whether it did."""
        space = _tokens_space(caller)
        expires = None
        if seconds is not None:
            expires = time.time() + seconds
            await self._delete_expired(space)
        (data,) = await self._store.get(space, [key])
        if self._decrypt(space, key, data) != expected:
            return False
        return await self._store.swap(space, key, data, self._encrypt(space, key, value, expires))

    async def delete_all(self, caller: str) -> None:
        await self._store.clear(_credentials_space(caller))
        await self._store.clear(_tokens_space(caller))

    async def _delete_expired(self, space: str) -> None:
        """Delete what abandoned logins have left."""
        for key, data in (await self._store.items(space)).items():
            plaintext = self._plaintext(space, key, data)
            if plaintext and _has_expired(plaintext):
                await self._store.swap(space, key, data, None)

    def _encrypt(self, space: str, key: str, value: str | None, expires: float | None = None) -> bytes | None:
        if value is None:
            return None
        if self._cipher is None:
            raise Refusal(NO_KEY)
        nonce = os.urandom(_NONCE_BYTES)
        plaintext = msgspec.json.encode(_Plaintext(value, expires))
        return _VERSION + nonce + self._cipher.encrypt(nonce, plaintext, _associated_data(space, key))

    def _decrypt(self, space: str, key: str, data: bytes | None) -> str | None:
        plaintext = self._plaintext(space, key, data)
        if plaintext is None or _has_expired(plaintext):
            return None
        return plaintext.value

    def _plaintext(self, space: str, key: str, data: bytes | None) -> _Plaintext | None:
        """Return None if there is no data, or if this key cannot read it."""
        if self._cipher is None or data is None or not data.startswith(_VERSION):
            return None
        ciphertext = data[len(_VERSION) + _NONCE_BYTES :]
        with suppress(InvalidTag, ValueError):
            decrypted = self._cipher.decrypt(_nonce_of(data), ciphertext, _associated_data(space, key))
            return msgspec.json.decode(decrypted, type=_Plaintext)
        return None


def _credentials_space(caller: str) -> str:
    return f"credentials:{caller}"


def _tokens_space(caller: str) -> str:
    return f"tokens:{caller}"


def _nonce_of(data: bytes) -> bytes:
    return data[len(_VERSION) : len(_VERSION) + _NONCE_BYTES]


def _associated_data(space: str, key: str) -> bytes:
    return msgspec.json.encode([space, key])


def _has_expired(plaintext: _Plaintext) -> bool:
    return plaintext.expires is not None and plaintext.expires <= time.time()
