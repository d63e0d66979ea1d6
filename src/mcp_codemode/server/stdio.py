"""Serves one host on standard input and output, which carry the protocol and nothing else."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import Any, cast

import anyio
from mcp.server.stdio import stdio_server

from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server import long_numbers
from mcp_codemode.server.adapter import McpAdapter
from mcp_codemode.server.fast_path import StdioFastPath
from mcp_codemode.server.pipes import StdioPipes
from mcp_codemode.server.startup_cache.early_responder import EarlyResponder
from mcp_codemode.server.startup_cache.writer import StartupCacheWriter

START_SECONDS = 0.25
"""Starting the upstreams and the sandbox would slow the handshake, so they wait for it, but at most this long."""


class _SdkStream:
    """The file that the SDK reads and writes. On their way, messages pass the fast path and the startup cache."""

    def __init__(self, pipes: StdioPipes, fast_path: StdioFastPath, cache_writer: StartupCacheWriter) -> None:
        self.has_written = asyncio.Event()
        self._pipes = pipes
        self._fast_path = fast_path
        self._cache_writer = cache_writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._pipes.lines():
            if not self._fast_path.take(line):
                self._cache_writer.note_request(line)
                yield long_numbers.mark_request(line).decode(errors="replace")

    async def write(self, text: str) -> None:
        was_answered_early = self._cache_writer.note_response(text)
        if was_answered_early:
            self._pipes.discard(text.encode())
        else:
            await self._pipes.write(long_numbers.unmark_message(text.encode()))
        self.has_written.set()

    async def flush(self) -> None:
        """The pipes flush every message."""


async def serve(runtime: GatewayRuntime, early_responder: EarlyResponder, config_option: str) -> None:
    """Serve until the host closes standard input, or until cancelled."""
    adapter = McpAdapter(runtime, lambda _: runtime.caller(), shared=False)
    tasks = anyio.create_task_group()
    cache_writer = StartupCacheWriter(runtime, adapter, early_responder, config_option, tasks.start_soon)
    pipes = StdioPipes(io.BufferedReader(early_responder), early_responder.sink)
    fast_path = StdioFastPath(adapter, pipes.write, tasks.start_soon)
    stream = _SdkStream(pipes, fast_path, cache_writer)

    async def run_sdk_server() -> None:
        async with stdio_server(cast(Any, stream), cast(Any, stream)) as (read, write):
            await adapter.server.run(read, write, adapter.server.create_initialization_options())
        tasks.cancel_scope.cancel()

    try:
        async with tasks:
            tasks.start_soon(run_sdk_server)
            with anyio.move_on_after(START_SECONDS):
                await stream.has_written.wait()
            runtime.start()
            tasks.start_soon(cache_writer.follow_catalog)
    finally:
        adapter.list_changes.close()
        with anyio.CancelScope(shield=True):
            await runtime.runs.close()
            await adapter.requests.close()
            await cache_writer.save()
            await runtime.stop()
        pipes.close()
