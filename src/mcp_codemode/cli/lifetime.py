"""Starts a command's gateway, and makes sure that a signal stops it in good order."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path

import anyio

from mcp_codemode.cli.signals import on_signal
from mcp_codemode.config import load_config
from mcp_codemode.config.models import Config, Files
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server.control.handler import ControlHandler

CONNECT_SECONDS = 60
"""How long a command waits for a server to start. The first `npx` or `uvx` has a download to make."""


def open_runtime(config: Path | None, files: Files | None = None, *, for_http: bool = False) -> GatewayRuntime:
    """Build a gateway for a command. `files` takes the place of the config's `files`."""
    return GatewayRuntime(_load_for_command(config, files, for_http))


def open_reloadable_runtime(
    config: Path | None, files: Files | None = None, *, for_http: bool = False
) -> GatewayRuntime:
    """Build a gateway that runs scripts, and that `reload` and the console can reach."""
    runtime = open_runtime(config, files, for_http=for_http)
    runtime.monitor()
    control = ControlHandler(runtime, partial(_load_for_command, runtime.config.path, files, for_http))
    runtime.add_background_task(control.serve)
    return runtime


def _load_for_command(path: Path | None, files: Files | None, for_http: bool) -> Config:
    config = load_config(path)
    settings = config.codemode
    files = files or settings.files
    settings = settings.model_copy(update={"limits": settings.limits.for_commands(), "files": files})
    return config.model_copy(update={"codemode": settings, "is_for_http": for_http})


async def serve_after_store_check(runtime: GatewayRuntime, serve: Callable[[], Awaitable[None]]) -> None:
    """Serve, unless the store can never work. Raises `ConfigError`."""
    try:
        await runtime.history.require_supported()
    except BaseException:
        await runtime.history.close()
        raise
    await serve()


async def serve_during_store_check(runtime: GatewayRuntime, serve: Callable[[], Awaitable[None]]) -> None:
    """Serve at once, and stop with `ConfigError` if it turns out that the store can never work."""
    checking = asyncio.create_task(runtime.history.require_supported())
    with anyio.CancelScope() as serving:

        def stop_if_refused(_: object) -> None:
            if not checking.cancelled() and checking.exception():
                serving.cancel()

        checking.add_done_callback(stop_if_refused)
        try:
            await serve()
        finally:
            checking.cancel()
    if serving.cancel_called:
        await checking


def run_until_signalled(work: Coroutine[None, None, int | None], *, signalled: int = 130) -> int:
    """Run `work` and return its exit code, or `signalled` if a signal cancelled it.

    Only the first signal cancels the work, which then stops its child processes and finishes its records.
    """

    async def main() -> int:
        task = asyncio.create_task(work)

        def cancel(_: int) -> None:
            if not task.cancelling():
                task.cancel()

        on_signal(cancel)
        await asyncio.wait([task])
        if task.cancelled():
            return signalled
        return task.result() or 0

    return asyncio.run(main())
