"""Starts the library API on loopback and runs script.py against it: `python examples/openapi/run.py`."""

import asyncio
import os
import socket
import threading
from pathlib import Path

import uvicorn
from library import app

from mcp_codemode import Gateway, load_config

HERE = Path(__file__).parent


async def main() -> int:
    async with Gateway(load_config(HERE / "config.json")) as gateway:
        print((await gateway.execute('search_tools("borrow a book", limit=1)')).text, end="\n\n")
        result = await gateway.execute((HERE / "script.py").read_text())
        print(result.text)
    return 0 if result.ok else 1


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    os.environ["LIBRARY_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    raise SystemExit(asyncio.run(main()))
