"""The stdio transport: the server is a child process, and each line on its stdin or stdout is one message."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, cast

import anyio

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError, UpstreamError
from mcp_codemode.common.input_throttle import InputThrottle
from mcp_codemode.common.models import MAX_RESULT_BYTES, Json
from mcp_codemode.common.shell import spawnable
from mcp_codemode.config.models import McpServer
from mcp_codemode.upstreams.mcp import wire
from mcp_codemode.upstreams.mcp.channel import PendingRequest, RpcChannel
from mcp_codemode.upstreams.mcp.command import resolve_command
from mcp_codemode.upstreams.mcp.framing import LineSplitter, OverlongLine
from mcp_codemode.upstreams.mcp.private_folders import private_folders
from mcp_codemode.upstreams.mcp.process_tree import GROUP_OPTIONS, ProcessTree

MAX_UNREAD_BYTES = 16 << 20
"""How much the server may leave unread of what no call waits for: our answers, notifications and cancelled calls."""

MAX_LAST_LINES = 5000
"""How many lines are read from stdout after the server has ended. These are not throttled, so they are limited."""

_STDIN = 0
_STDOUT = 1
_STDERR = 2
_STDERR_READ_SECONDS = 0.0001
"""What the throttle charges for each read of stderr."""
_SETTLE_SECONDS = 0.2
"""After the process exits or closes stdout, its last output and its exit code take a moment to arrive."""

_TAIL_BYTES = 8192
_TAIL_LINES = 8
_TAIL_LINE_CHARS = 1000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _OutputTail:
    """The end of what a server has printed besides messages, kept to explain a failure.

    Only whole lines are kept, because a secret that is cut in two could not be masked.
    """

    def __init__(self) -> None:
        self._data = b""
        self._is_in_dropped_line = False

    def add(self, output: bytes) -> None:
        if self._is_in_dropped_line:
            output = self._drop_first_line(output)
        self._data += output
        if len(self._data) > _TAIL_BYTES:
            self._data = self._drop_first_line(self._data[-_TAIL_BYTES:])

    def last_lines(self) -> str:
        text = _COLOUR_CODE.sub("", self._data.decode(errors="replace"))
        lines = [line.rstrip() for line in text.splitlines()]
        readable = [line for line in lines if 0 < len(line) <= _TAIL_LINE_CHARS]
        return "\n".join(readable[-_TAIL_LINES:])

    def _drop_first_line(self, output: bytes) -> bytes:
        _, newline, rest = output.partition(b"\n")
        self._is_in_dropped_line = not newline
        return rest


class _DirectStdoutReader(asyncio.Protocol):
    """Passes on a child's stdout as soon as it is read. asyncio's own reader adds a turn of the loop to every call."""

    def __init__(self, transport: "StdioTransport", pipe: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._replaced_protocol = pipe.get_protocol()

    def data_received(self, data: bytes) -> None:
        self._transport.pipe_data_received(_STDOUT, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._replaced_protocol.connection_lost(exc)


class StdioTransport(asyncio.SubprocessProtocol):
    """Starts the server's process, exchanges lines with it, and stops it."""

    _process: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self, channel: RpcChannel):
        self.tree = ProcessTree()
        self.read_nothing = False
        """Whether the server was found, when it stopped, to have read nothing from its stdin."""
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._closed_pipes: set[int] = set()
        self._paused_pipes: dict[int, asyncio.TimerHandle] = {}
        """The pipes that are throttled, each with the timer that resumes it. The server blocks once one is full."""
        self._outgoing: list[bytes] = []
        self._bytes_queued = 0
        self._bytes_written = 0
        self._lines = LineSplitter(MAX_RESULT_BYTES)
        self._lines_after_end = 0
        self._stderr_throttle = InputThrottle()
        self._tail = _OutputTail()

    @asynccontextmanager
    async def open(self, server: McpServer) -> AsyncIterator[None]:
        """Run the server for the length of the block. Raises `UpstreamError` if it cannot start."""
        async with AsyncExitStack() as stack:
            argv, env = resolve_command(server, stack.enter_context(private_folders(server)))
            if sys.platform == "win32":
                await self._start_process(server, argv, env, subprocess.PIPE, stack)
                self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(_STDIN))
            else:
                # The gateway keeps the reading end of the child's stdin too, to see afterwards what was never read.
                read_end, write_end = os.pipe()
                stack.callback(os.close, read_end)
                pipe = stack.enter_context(os.fdopen(write_end, "wb", 0))
                await self._start_process(server, argv, env, read_end, stack)
                self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, pipe)
                stack.callback(self._fail_unread_requests, read_end)
            stack.callback(self._close_stdin)
            yield

    async def _start_process(
        self, server: McpServer, argv: list[str], env: dict[str, str], stdin: int, stack: AsyncExitStack
    ) -> None:
        """Start the process, and add to `stack` what stops it."""
        options: dict[str, Any] = {"stdin": stdin, "env": env | self.tree.env, "cwd": server.cwd, **GROUP_OPTIONS}
        try:
            command = spawnable(argv)
            stack.enter_context(self.tree.watchdog())
            with anyio.CancelScope(shield=True):
                if isinstance(command, str):
                    await self._loop.subprocess_shell(lambda: self, command, **options)
                else:
                    await self._loop.subprocess_exec(lambda: self, *command, **options)
        except (OSError, ValueError) as error:
            raise UpstreamError(f"the command {server.command!r} could not start: {error}") from None
        stack.callback(self._process.close)

        stdout = self._process.get_pipe_transport(_STDOUT)
        if stdout and not stdout.is_closing():
            stdout.set_protocol(_DirectStdoutReader(self, stdout))
        self.tree.set_root(self._process.get_pid())
        stack.push_async_callback(self.tree.stop, self._exited)

    def _close_stdin(self) -> None:
        self._channel.end(CallError("the server was stopped"))
        if not self._exited.done():
            self.tree.record_descendants()
        self._bytes_written -= self._stdin.get_write_buffer_size()
        if not self._stdin.is_closing():
            self._stdin.abort()

    def _fail_unread_requests(self, read_end: int) -> None:
        """Empty the server's stdin, and fail the requests that were still in it as never delivered."""
        bytes_read_by_server = self._bytes_written
        os.set_blocking(read_end, False)
        with suppress(BlockingIOError):
            while unread := os.read(read_end, 1 << 16):
                bytes_read_by_server -= len(unread)
        self.read_nothing = bytes_read_by_server == 0
        for request in self._channel.pending.values():
            if request.end_offset > bytes_read_by_server:
                request.fail(self._channel.lost(delivered=False))

    def explain(self, cause: str) -> str:
        """Return the cause of a failure, followed by the last lines that the server printed."""
        last_lines = self._tail.last_lines()
        if not last_lines:
            return cause
        return f"{cause}; its last output: {last_lines}"

    def send(self, message: Json, request: PendingRequest | None) -> None:
        data = jsonio.dumps(message)
        is_flush_scheduled = bool(self._outgoing)
        self._outgoing += (data, b"\n")
        self._bytes_queued += len(data) + 1
        if request:
            request.end_offset = self._bytes_queued - 1  # A server may act on a request before it reads the newline.
            request.size = len(data) + 1
        # A lone request leaves at once. Those of a fan-out share one write for each turn of the loop.
        if len(self._channel.pending) == 1:
            self._flush()
        elif not is_flush_scheduled:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(b"".join(self._outgoing))
            self._bytes_written = self._bytes_queued
            if self._stdin.get_write_buffer_size() > MAX_UNREAD_BYTES:
                self._end_if_not_reading()
        self._outgoing.clear()

    def _end_if_not_reading(self) -> None:
        awaited_bytes = sum(request.size for request in self._channel.pending.values())
        if self._stdin.get_write_buffer_size() - awaited_bytes > MAX_UNREAD_BYTES:
            cause = f"the server has left more than {MAX_UNREAD_BYTES >> 20} MB of its stdin unread"
            self._channel.end(CallError(self.explain(cause)))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDERR:
            self._tail.add(data)
            self._stderr_throttle.charge(_STDERR_READ_SECONDS, len(data))
            self._pause_if_throttled(_STDERR, self._stderr_throttle)
            return
        if self._lines.is_skipping:  # The channel never sees these bytes, so it cannot charge for them.
            self._channel.throttle.charge(0, len(data))
        self._lines.feed(data)
        self._take_lines()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._closed_pipes.add(fd)
        if fd == _STDOUT:
            self._lines.finish()
            self._resume(_STDOUT)
        self._schedule_end_if_over()

    def process_exited(self) -> None:
        self._exited.set_result(None)
        for fd in list(self._paused_pipes):
            self._resume(fd)
        self._schedule_end_if_over()

    def _take_lines(self) -> None:
        """Pass the buffered lines to the channel, until there are no more or the throttle pauses stdout."""
        while not self._pause_if_throttled(_STDOUT, self._channel.throttle):
            line = self._lines.take()
            if line is None:
                return
            if self._is_ending(_STDOUT):
                self._lines_after_end += 1
                if self._lines_after_end > MAX_LAST_LINES:
                    self._lines = LineSplitter(MAX_RESULT_BYTES)
                    return
            if isinstance(line, OverlongLine):
                self._channel.fail_request(wire.find_response_id(line.head, line.tail), wire.too_large())
            elif not self._channel.receive(line):
                self._tail.add(line + b"\n")

    def _pause_if_throttled(self, fd: int, throttle: InputThrottle) -> bool:
        """Pause a pipe for as long as its throttle asks, unless the server is ending. Return whether it is paused."""
        if fd in self._paused_pipes:
            return True
        seconds = throttle.rest()
        if not seconds or self._is_ending(fd):
            return False
        self._pipe(fd).pause_reading()
        self._paused_pipes[fd] = self._loop.call_later(seconds, self._resume, fd)
        return True

    def _resume(self, fd: int) -> None:
        timer = self._paused_pipes.pop(fd, None)
        if timer:
            timer.cancel()
            self._pipe(fd).resume_reading()
        if fd == _STDOUT:
            self._take_lines()

    def _pipe(self, fd: int) -> asyncio.ReadTransport:
        return cast(asyncio.ReadTransport, self._process.get_pipe_transport(fd))

    def _is_ending(self, fd: int) -> bool:
        return self._exited.done() or fd in self._closed_pipes

    def _schedule_end_if_over(self) -> None:
        if self._exited.done() and self._closed_pipes >= {_STDOUT, _STDERR}:
            self._loop.call_soon(self._end_channel)
        elif self._is_ending(_STDOUT):
            self._loop.call_later(_SETTLE_SECONDS, self._end_channel)

    def _end_channel(self) -> None:
        code = self._process.get_returncode()
        if code is None:
            cause = "the server closed its stdout"
        elif code < 0:
            cause = f"the server was killed by signal {-code}"
        else:
            cause = f"the server exited with code {code}"
        self._channel.end(CallError(self.explain(cause)))
