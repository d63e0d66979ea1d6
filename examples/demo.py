"""Starts the real gateway over stdio, sends it one script through an MCP client, and measures what that saved."""

import asyncio
import json
import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters

HERE = Path(__file__).parent


async def execute(client: Client, code: str) -> str:
    result = await client.call_tool("execute_code", {"code": code})
    text = "".join(block.text for block in result.content if block.type == "text")
    if result.is_error:
        sys.exit(text)
    return text


async def main(state_dir: str) -> None:
    script = (HERE / "scripts/refunds.py").read_text()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    gateway = StdioServerParameters(
        command=sys.executable,
        args=["-m", "mcp_codemode", "serve", "--config", str(HERE / "configs/shop.json")],
        env={**os.environ, "PATH": path, "MCP_CODEMODE_STATE_DIR": state_dir},
    )
    async with Client(gateway) as client:
        print("The host sees one tool:", *(tool.name for tool in (await client.list_tools()).tools))
        print(f"\nThe model sends this script:\n\n{script}")
        print("(The very first run on a machine compiles the sandbox, which takes some seconds.)", flush=True)
        reply = await execute(client, script)
        print(f"\nThe reply, which is all that enters the context:\n\n{reply}\n")

        run_id = re.findall(r"\[run (\w+):", reply)[-1]
        measure = f"[len(json.dumps(c.result, separators=(',', ':')).encode()) for c in recall({run_id!r}).calls]"
        sizes = json.loads((await execute(client, measure)).splitlines()[0])
        print(f"{len(sizes)} results of {sum(sizes):,} bytes stayed out of context. The reply is {len(reply)} bytes.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
