"""Serves one host on standard input and output, which carry the protocol and nothing else."""

import asyncio
import os
import queue
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, BinaryIO, cast

import anyio
from mcp.server.stdio import stdio_server

from mcp_codemode.gateway import Core
from mcp_codemode.server.adapter import Adapter

MAX_LINE_BYTES = 32 * 1024 * 1024
START_SECONDS = 0.25
"""Upstreams and the sandbox start after the handshake's answer, which they would slow, or else after this long."""


class _Pipes:
    """The wire, in the shape of the SDK's files. Its own threads cannot be stopped while stdin stays open."""

    def __init__(self) -> None:
        self.answered = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._incoming: asyncio.Queue[bytes] = asyncio.Queue()
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # From here on, a stray print or a child process cannot touch the wire.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        sys.stdout.flush()
        os.dup2(2, 1)
        self._writer = threading.Thread(target=self._write, args=(sink,), daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, args=(source,), daemon=True).start()

    def _read(self, source: BinaryIO) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while line := source.readline(MAX_LINE_BYTES):
                    self._loop.call_soon_threadsafe(self._incoming.put_nowait, line)
            self._loop.call_soon_threadsafe(self._incoming.put_nowait, b"")

    def _write(self, sink: BinaryIO) -> None:
        with suppress(OSError), sink:
            while data := self._outgoing.get():
                sink.write(data)
                sink.flush()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._incoming.get():
            if not line.isspace():
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._outgoing.put(text.encode())
        self.answered.set()

    async def flush(self) -> None:
        """The writer flushes every message."""

    def close(self) -> None:
        self._outgoing.put(b"")
        self._writer.join(timeout=1)


async def serve(core: Core) -> None:
    """Serve until the host closes standard input, or until cancelled."""
    adapter = Adapter(core, lambda _: core.caller(), shared=False)
    pipes = _Pipes()
    wire = cast(Any, pipes)

    async def talk() -> None:
        async with stdio_server(wire, wire) as (read, write):
            await adapter.server.run(read, write, adapter.server.create_initialization_options())
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(talk)
            with anyio.move_on_after(START_SECONDS):
                await pipes.answered.wait()
            core.start()
            await adapter.announce_changes()
    finally:
        with anyio.CancelScope(shield=True):
            await core.runs.close()
            await adapter.conversations.close()
            await core.stop()
        pipes.close()
