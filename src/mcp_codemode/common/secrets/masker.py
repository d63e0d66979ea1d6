"""Masks texts, JSON, files, results and logs, and keeps up with secrets as they become known."""

import asyncio
import logging
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import MEDIA_KEY, Json, Result
from mcp_codemode.common.secrets.fragments import mask_fragments
from mcp_codemode.common.secrets.known_secrets import KnownSecrets, Steps
from mcp_codemode.common.secrets.patterns import MASK, MIN_DECLARED_CHARS, MIN_SECRET_CHARS, STEP_BYTES, Secret

T = TypeVar("T")

# The room for the note that ends a shortened text.
_NOTE_CHARS = 40
# What is left of binary media that held a secret: in a script's value, and in MCP's own blocks.
_MASKED_MEDIA = f'"{MEDIA_KEY}":"{MASK}"'.encode()
_MASKED_BLOCKS = [f'"{key}":"{MASK}"'.encode() for key in ("blob", "data")]
_WITHHELD = (
    "The server answered, but its result is withheld: a binary file in it holds a secret, and a mask would damage "
    "that file. Read what you need as text, or have the server copy or send the file itself."
)

_masker_for_logs: ContextVar[Callable[[], "Masker | None"]] = ContextVar("masker_for_logs", default=lambda: None)
"""A weak reference, since a worker or a connection that a run has started may outlive its caller."""


class Masker:
    """Replaces secrets with `MASK`. JSON, a file or a value that holds none is returned as the same object."""

    def __init__(
        self,
        secrets: frozenset[str] = frozenset(),
        *sources: Callable[[], frozenset[str]],
        parent: "Masker | None" = None,
    ) -> None:
        """Each source returns credentials that appear while the gateway runs, as the same object until they change.

        All that a `parent` masks is masked here too. The parent does not learn this masker's secrets.
        """
        self.parent = parent
        self._sources = sources
        self._last_given = [frozenset[str]() for _ in sources]
        self._own: list[Secret] = []
        self._inherited = KnownSecrets([])
        self._known = frozenset[str]()
        self._secrets = self._inherited
        self.add(secrets)

    def add(self, secrets: frozenset[str]) -> None:
        values = set()
        for secret in secrets:
            if len(secret) >= MIN_DECLARED_CHARS:
                values.add(jsonio.clean(secret))
            if "\n" in secret:  # The lines of a key also turn up one by one, or joined in another way.
                values.update(map(jsonio.clean, _distinctive_lines(secret)))
        new = values - self._known
        if new:
            self._own += map(Secret, new)
            self._combine()

    def _combine(self) -> None:
        """Without secrets of its own, a masker uses its parent's searches, which are compiled already."""
        self._secrets = self._inherited
        if self._own:
            self._secrets = KnownSecrets([*self._inherited.secrets, *self._own])
        self._known = frozenset(secret.value for secret in self._secrets.secrets)

    def known(self) -> frozenset[str]:
        """Return the values that are masked. The set is the same object until a secret is added."""
        self._current()
        return self._known

    def _current(self) -> KnownSecrets:
        """Return the secrets, after adding whatever is new from the parent and the sources."""
        if self.parent and self.parent._current() is not self._inherited:
            self._inherited = self.parent._secrets
            self._combine()
        for number, source in enumerate(self._sources):
            given = source()
            if given is not self._last_given[number]:
                self.add(given - self._last_given[number])
                self._last_given[number] = given
        return self._secrets

    def text(self, text: str) -> str:
        text = jsonio.clean(text)
        if not self._current().may_be_in(text):
            return text
        masked: str = jsonio.loads(self.json(jsonio.dumps(text)))
        return masked

    def excerpts(self, text: str) -> str:
        """Mask a short text that quotes parts of a script. The sandbox knows no secrets, so its cuts may split one."""
        text = self.text(text)
        for secret in self._current().secrets:
            text = mask_fragments(text, secret.value)
        return text

    def finished(self, text: str) -> str:
        """Return the start of an incomplete text that can be masked without knowing the rest. It is not masked yet."""
        secrets = self._current().secrets
        held_back = max((secret.partial_length(text) for secret in secrets), default=0)
        if held_back == 0:
            return text
        # What looks like the start of one secret can be the end of another, which a cut there would split.
        longest = max(secret.max_length for secret in secrets)
        end = text[-held_back - longest :]
        masked_apart = self.text(end[:-held_back]) + self.text(end[-held_back:])
        if masked_apart != self.text(end):
            return ""
        return text[:-held_back]

    def shortened(self, text: str, limit: int) -> str:
        """Return the masked start of a text of any size, within `limit` characters. The rest is never read."""
        start = text if len(text) <= limit else self.finished(text[:limit])
        masked = self.text(start)
        missing = len(text) - len(start)
        if missing == 0 and len(masked) <= limit:
            return masked
        kept = masked[: limit - _NOTE_CHARS]
        return f"{kept}… [{missing + len(masked) - len(kept):,} characters cut]"

    def json(self, data: bytes) -> bytes:
        """Mask JSON so that it stays valid."""
        known = self._current()
        if not known.may_be_in(data):
            return data
        return _run_steps(known.mask_json(data))

    def file(self, data: bytes) -> bytes:
        """Mask a text file and keep its encoding. Raises `SecretInBinary` for any other file that holds a secret."""
        return _run_steps(self._current().mask_file(data))

    def has_other_secret(self, data: bytes, permitted: bytes) -> bool:
        """Return whether this JSON holds a secret that `permitted`, which is JSON too, does not."""
        known = self._current()
        found = _run_steps(known.found_in(data))
        allowed = _run_steps(known.found_in(permitted))
        for secret in found:
            # `Bearer X` is a secret of its own, but it reveals nothing to whoever may have `X`.
            if not any(part in secret for part in allowed):
                return True
        return False

    def value(self, value: T) -> T:
        """Return a masked copy of a JSON value, or the value itself if it holds no secret."""
        if not self.known():
            return value
        data = jsonio.dumps(value)
        return _decode_if_changed(self.json(data), data, value)

    async def json_in_steps(self, data: bytes, *, has_media: bool = False) -> bytes:
        """Mask JSON of any size, and let the event loop run between the steps."""
        if len(data) <= STEP_BYTES and not has_media:
            return self.json(data)
        return await _run_steps_yielding(self._current().mask_json(data, has_media=has_media))

    async def value_in_steps(self, value: T) -> T:
        """Mask a JSON value of any size, and let the event loop run between the steps."""
        if not self.known():
            return value
        data = jsonio.dumps(value)
        return _decode_if_changed(await self.json_in_steps(data), data, value)

    async def result(self, result: Result, *, is_repeatable: bool = True) -> Result:
        """Mask a call's result. Raises `CallError` for binary media that holds a secret."""
        if not self.known():
            return result
        has_media = result.has_media or result.unread_media > 0
        value = await self.json_in_steps(result.value, has_media=has_media)
        blocks = result.blocks
        if blocks:
            blocks = await self.json_in_steps(blocks, has_media=has_media)
        wire = result.wire
        if wire:
            wire = await self.json_in_steps(wire, has_media=has_media)
        headers = result.headers
        if headers:
            headers = self.value(dict(headers))
        for before, after in ((result.value, value), (result.blocks, blocks)):
            if after is before or not after:
                continue
            if _MASKED_MEDIA in after:
                # A resume sends a failed call again, but this call has already had its effect.
                raise CallError(_WITHHELD, "failed" if is_repeatable else "unknown")
        return replace(result, value=value, blocks=blocks, wire=wire, headers=headers)

    async def prompt(self, prompt: Json) -> Json:
        """Mask a prompt's messages. Raises `CallError` for binary media that holds a secret."""
        data = jsonio.dumps(prompt)
        masked = await self.json_in_steps(data, has_media=True)
        if masked is not data and any(block in masked for block in _MASKED_BLOCKS):
            raise CallError(_WITHHELD)
        return _decode_if_changed(masked, data, prompt)

    @contextmanager
    def masking_own_logs(self) -> Iterator[None]:
        """Have this masker's secrets masked too in what the block logs, and in what the tasks that it starts log.

        A caller's secrets are masked only in the logs of their own work, so that they cannot blank out any other line.
        """
        token = _masker_for_logs.set(weakref.ref(self))
        try:
            yield
        finally:
            _masker_for_logs.reset(token)

    @contextmanager
    def masking_logs(self) -> Iterator[None]:
        """Mask every log record of this process, since libraries log URLs and headers too."""
        make_record = logging.getLogRecordFactory()
        is_active = True

        def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record = make_record(*args, **kwargs)
            if is_active:
                with suppress(TypeError, ValueError):  # The log handler reports a broken format string.
                    self._mask_log_record(record)
            return record

        logging.setLogRecordFactory(make_masked)
        try:
            yield
        finally:
            # If another factory has wrapped this one since, this one cannot be removed, and is only turned off.
            is_active = False
            if logging.getLogRecordFactory() is make_masked:
                logging.setLogRecordFactory(make_record)

    def _mask_log_record(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1]))
        masked = self.text(text)
        own_masker = _masker_for_logs.get()()
        if own_masker and own_masker is not self:
            masked = own_masker.text(masked)
        if masked != text:
            record.msg = masked
            record.args = None
            record.exc_info = None


def _distinctive_lines(secret: str) -> Iterator[str]:
    """Yield the lines of a secret that are not ordinary text, as `-----BEGIN PRIVATE KEY-----` is."""
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= MIN_SECRET_CHARS and " " not in line:
            yield line


def _run_steps(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)


async def _run_steps_yielding(steps: Steps[T]) -> T:
    """Run steps to their result, and let the event loop run after each."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)
        await asyncio.sleep(0)


def _decode_if_changed(masked: bytes, data: bytes, value: T) -> T:
    if masked is data:
        return value
    return cast(T, jsonio.loads(masked))
