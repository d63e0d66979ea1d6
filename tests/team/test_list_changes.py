import asyncio

import mcp_types as types

from mcp_codemode import load_config
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server import http
from tests.lab import http_client
from tests.support import accepts, free_port, until
from tests.team.servers import stdio_entry

CALLERS = {name: {"token": f"token-of-caller-{name}"} for name in ("ann", "bob")}


async def test_a_session_that_outlasts_its_callers_state_is_still_told_of_changes_and_no_other_caller_is(lab):
    def config(*names):
        servers = {name: stdio_entry(lab.folder / name) for name in names}
        callers = CALLERS | {"bob": CALLERS["bob"] | {"policy": {"allow": ["first.*"]}}}
        return load_config(lab.config(servers, http={"callers": callers})).model_copy(update={"is_for_http": True})

    told = []

    def host(name):
        async def note(message):
            if isinstance(message, types.ToolListChangedNotification):
                told.append(name)

        return http_client(f"http://127.0.0.1:{port}/mcp", CALLERS[name]["token"], mode="legacy", message_handler=note)

    port = free_port()
    runtime = GatewayRuntime(config("first"))
    serving = asyncio.create_task(http.serve(runtime, "127.0.0.1", port, print, is_open=False, create_console=None))
    try:
        await until(lambda: accepts(port))
        async with host("ann") as ann, host("bob") as bob:
            await runtime.upstreams.settled(["first"], None)
            await asyncio.gather(ann.list_tools(), bob.list_tools())
            runtime.callers._forget("http:ann")
            await ann.call_tool("execute_code", {"code": "1"})
            runtime.reload(config("first", "second"))
            await until(lambda: told)
        assert set(told) == {"ann"}
    finally:
        serving.cancel()
        await asyncio.wait([serving])
