"""The Servers pages. They ask the gateways that are running, and start no server themselves."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.common.models import Json
from mcp_codemode.console.rendering import page_of
from mcp_codemode.console.state import ShownGateway, console_of
from mcp_codemode.server.control.client import Unreachable

PAGE_TOOLS = 100
REPORT_SECONDS = 10
"""One gateway that hangs must not hide the others for long."""


@dataclass(frozen=True)
class _Report:
    """What one gateway said about its servers, or why it did not."""

    gateway: ShownGateway
    servers: list[Json]
    fault: str | None = None


@dataclass
class _Search:
    """The state of the page's search form."""

    query: str
    gateways: list[ShownGateway]
    gateway: ShownGateway | None
    found: str = ""
    fault: str | None = None


async def show_servers(request: Request) -> Response:
    gateways = sorted(console_of(request).gateways(), key=lambda gateway: gateway.started)
    reports = await asyncio.gather(*map(_report, gateways))
    search = await _search(request, [report.gateway for report in reports if not report.fault])
    return await console_of(request).render(request, "servers.html", reports=reports, search=search)


async def show_tools(request: Request) -> Response:
    gateway = _with_pid(console_of(request).gateways(), str(request.path_params["pid"]))
    if gateway is None:
        raise HTTPException(404, "That gateway has stopped. The Servers page lists the ones that run.")
    servers = {server["name"]: server for server in await gateway.servers()}
    server = servers.get(request.query_params.get("server", ""))
    if server is None:
        raise HTTPException(404, "That gateway has no such server.")

    word = request.query_params.get("q", "").strip()
    tools = [tool for tool in server["tools"] if word.casefold() in f"{tool['name']} {tool['description']}".casefold()]
    page = page_of(tools, request, PAGE_TOOLS)
    return await console_of(request).render(request, "tools.html", gateway=gateway, server=server, word=word, page=page)


async def _search(request: Request, reachable: list[ShownGateway]) -> _Search:
    """Run the request's query, if it has one, as the model would."""
    gateway = _with_pid(reachable, request.query_params.get("gateway", ""))
    if gateway is None and reachable:
        gateway = reachable[0]  # A host that restarts its gateway leaves an old process id in the address.
    search = _Search(request.query_params.get("q", "").strip(), reachable, gateway)
    if search.query and gateway:
        try:
            search.found = await gateway.search(search.query)
        except Unreachable as error:
            search.fault = str(error)
    return search


def _with_pid(gateways: Iterable[ShownGateway], pid: str) -> ShownGateway | None:
    for gateway in gateways:
        if str(gateway.pid) == pid:
            return gateway
    return None


async def _report(gateway: ShownGateway) -> _Report:
    try:
        async with asyncio.timeout(REPORT_SECONDS):
            return _Report(gateway, await gateway.servers())
    except TimeoutError:
        return _Report(gateway, [], f"The gateway did not answer within {REPORT_SECONDS} seconds.")
    except Unreachable as error:
        return _Report(gateway, [], str(error))
