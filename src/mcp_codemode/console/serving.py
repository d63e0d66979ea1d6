"""Runs the console: for `mcp-codemode ui` until the user ends it, or for a gateway's question while a tab is open."""

import asyncio
import os
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp_codemode.calls.approvals.store import ApprovalStore
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.console.access import AccessCheck, ConsoleAccess
from mcp_codemode.console.app import build_app
from mcp_codemode.console.local_runs import LocalRunIndex
from mcp_codemode.console.state import ConsoleState
from mcp_codemode.server.http_listener import HttpListener

PRINTED_CODE_SECONDS = 600
OPENED_CODE_SECONDS = 60
"""Short, because other programs can read a browser's command line."""
CLOSED_TAB_SECONDS = 10
"""How long a console that a gateway started outlives its last tab."""
UNUSED_SECONDS = 1800
"""How long it stays for a tab that nobody uses."""


async def serve_for_user(store: str | None, port: int, *, open_browser: bool) -> None:
    """Serve until cancelled."""
    async with open_console(store, port) as (access, _):
        print(access.new_address("", PRINTED_CODE_SECONDS), flush=True)
        advice = f"This address signs one browser in, within {PRINTED_CODE_SECONDS // 60} minutes. Ctrl+C stops."
        print(advice, file=sys.stderr, flush=True)
        if open_browser:
            _open_in_browser(access.new_address("", OPENED_CODE_SECONDS))
        await asyncio.Event().wait()


async def serve_for_question(store: str | None) -> None:
    """Open the Approvals page, and serve until its last tab is closed or goes unused."""
    async with open_console(store, 0) as (access, console), ApprovalStore() as approvals:
        failed = _open_in_browser(access.new_address("approvals", OPENED_CODE_SECONDS))
        # Seconds are counted and not read from a clock, so that waking from sleep gives the tab time to call again.
        quiet_seconds = 0
        last_seen = console.tab_seen
        while quiet_seconds < (CLOSED_TAB_SECONDS if console.tab_seen else OPENED_CODE_SECONDS):
            await asyncio.sleep(1)
            quiet_seconds += 1
            if console.tab_seen != last_seen:
                quiet_seconds = 0
                last_seen = console.tab_seen
            if failed.is_set() and console.tab_seen is None:
                await approvals.release_tab()
                return
            if time.monotonic() - console.last_used > UNUSED_SECONDS:
                return


def _open_in_browser(address: str) -> threading.Event:
    """Return an event that is set if no browser opens. Some launchers block until it closes, so this uses a thread."""
    failed = threading.Event()
    os.environ.pop("TERM", None)  # With it, `webbrowser` falls back on text browsers, which cannot work the page.

    def launch() -> None:
        if not webbrowser.open(address):
            failed.set()

    threading.Thread(target=launch, daemon=True).start()
    return failed


@asynccontextmanager
async def open_console(store: str | None, port: int) -> AsyncIterator[tuple[ConsoleAccess, ConsoleState]]:
    runs = LocalRunIndex(store)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error.strerror}. Change --port, or leave it out.") from None
    access = ConsoleAccess(listener.getsockname()[1])
    async with ApprovalStore() as approvals:
        console = ConsoleState(access.home, runs, approvals)
        server = HttpListener(AccessCheck(build_app(access.home, "/static"), access, console), listener)
        serving = asyncio.create_task(server.serve())
        try:
            yield access, console
        finally:
            console.is_closing = True
            server.should_exit = True
            await serving
            await runs.close()
