"""FastMCP's fastest code mode, over a connection that stays open. Runs in FastMCP's own venv. Usage: CONFIG"""

import asyncio
import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.client.group import ClientGroup
from fastmcp.experimental.client.code_mode import CodeModeClient
from fastmcp.experimental.transforms.code_mode import MontySandboxProvider


async def main() -> None:
    group = ClientGroup.from_config({"mcpServers": json.loads(Path(sys.argv[1]).read_text())["mcpServers"]})
    sandbox = MontySandboxProvider(limits={"max_suspensions": 1_000_000})
    async with CodeModeClient(group, sandbox_provider=sandbox, max_tool_calls=None) as client:
        server = FastMCP("peer")
        for tool in client._tools.values():
            server.add_tool(tool)
        await server.run_stdio_async(show_banner=False, log_level="WARNING")


asyncio.run(main())
