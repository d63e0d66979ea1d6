"""The `serve` command."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_codemode.cli.startup import quick_imports
from mcp_codemode.common.terminal import printing_only_text
from mcp_codemode.server.startup_cache.early_responder import EarlyResponder

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from mcp_codemode.gateway import GatewayRuntime
    from mcp_codemode.server.http_access import HttpAccess

HEAD_START_SECONDS = 0.002
"""Long enough for the gateway's tasks to start their processes."""


def serve_http(config: Path | None, host: str, port: int, announce: Callable[[str], None], *, is_open: bool) -> None:
    with quick_imports():
        from mcp_codemode.cli.lifetime import open_reloadable_runtime, run_until_signalled, serve_after_store_check

        runtime = open_reloadable_runtime(config, for_http=True)
        from mcp_codemode.server.http import serve

    start = partial(serve, runtime, host, port, announce, is_open=is_open, create_console=_create_console)
    run_until_signalled(serve_after_store_check(runtime, start), signalled=0)


def _create_console(runtime: "GatewayRuntime", access: "HttpAccess") -> "ASGIApp":
    from mcp_codemode.console.team.app import TeamConsole

    return TeamConsole(runtime, access)


def serve_stdio(config_option: str, early_responder: EarlyResponder) -> None:
    """`config_option` is `--config` as it was given, or empty, which is how the startup cache stores it."""
    with printing_only_text():
        with quick_imports():
            from mcp_codemode.cli.lifetime import open_reloadable_runtime, run_until_signalled, serve_during_store_check

            runtime = open_reloadable_runtime(Path(config_option) if config_option else None)

        async def serve() -> None:
            runtime.upstreams.elicitation_support.await_host()
            try:
                with quick_imports():
                    if early_responder.cached_results:
                        # The host is not waiting, so upstreams and the sandbox may start during the longest import.
                        runtime.start()
                        await asyncio.sleep(HEAD_START_SECONDS)
                    from mcp_codemode.server import stdio

                await serve_during_store_check(runtime, lambda: stdio.serve(runtime, early_responder, config_option))
            finally:
                await runtime.stop()

        run_until_signalled(serve(), signalled=0)
