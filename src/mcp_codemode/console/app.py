"""The console's routes and its error page. Every request that changes something is a POST."""

import mimetypes
from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mcp_codemode.common.errors import CodemodeError, StoreError
from mcp_codemode.console import approvals, run_list, run_page, servers
from mcp_codemode.console.state import console_of
from mcp_codemode.runs.history import UnknownRun

PAGES = [
    Route("/", run_list.show_runs),
    Route("/savings", run_list.show_savings),
    Route("/runs/{run}", run_page.show_run),
    Route("/runs/{run}/stop", run_page.stop_run, methods=["POST"]),
    Route("/runs/{run}/parts/{name}", run_page.download_part),
    Route("/runs/{run}/files/{number:int}", run_page.download_file),
    Route("/runs/{run}/calls/{number:int}", run_page.show_call),
    Route("/runs/{run}/calls/{number:int}/{name}", run_page.download_call_part),
    Route("/approvals", approvals.show_approvals),
    Route("/approvals/{question}", approvals.answer_question, methods=["POST"]),
    Route("/take-back", approvals.take_back, methods=["POST"]),
    Route("/watch", approvals.watch, methods=["POST"]),
    Route("/servers", servers.show_servers),
    Route("/servers/{pid:int}", servers.show_tools),
]


def build_app(home: str, static_path: str, more_pages: Sequence[Route] = ()) -> Starlette:
    """Whatever lets a request in must put the visitor's `ConsoleState` in its scope, as "console"."""
    # Windows takes these from a registry that other programs get wrong, and browsers then refuse the files.
    for suffix, mime_type in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(mime_type, suffix)
    static = StaticFiles(packages=[("mcp_codemode.console", "static")])
    app = Starlette(
        routes=[Mount(static_path, static), Mount(home, routes=[*PAGES, *more_pages])],
        exception_handlers={HTTPException: _error_page, CodemodeError: _error_page},
    )
    app.state.static_path = static_path
    return app


async def _error_page(request: Request, error: Exception) -> Response:
    if request.scope["path"].startswith(f"{request.app.state.static_path}/"):
        return Response(status_code=404)  # Anyone may ask for these, and an error page holds the secret path.
    status = 409
    heading = "That did not work"
    detail = str(error)
    if isinstance(error, UnknownRun):
        status = 404
        heading = "No such run"
        detail = "Its record may have expired, or have been cleared."
    elif isinstance(error, StoreError):
        status = 503
        heading = "The store cannot be used"
    elif isinstance(error, HTTPException):
        status = error.status_code
        detail = error.detail
        if status == 404:
            heading = "Nothing here"
        elif status == 403:
            heading = "This is not for you"
    return await console_of(request).render(request, "error.html", status, heading=heading, detail=detail)
