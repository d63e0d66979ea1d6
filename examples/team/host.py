"""Stands in for one person's host: it signs in with the MCP SDK's own client, and sends the gateway one script."""

import argparse
import asyncio
import re
import sys
from pathlib import Path

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import BrowserAuth, FileOAuthStore, OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult

SIGN_INS = Path(__file__).parent / "state" / "hosts"


async def execute(url: str, person: str, code: str) -> CallToolResult:
    auth = BrowserAuth("Demo host", store=FileOAuthStore(SIGN_INS / person, encryption_key=None))
    async with (
        httpx2.AsyncClient(auth=auth, timeout=120) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        result = await client.call_tool("execute_code", {"code": code})
        while (reply := result.content[0].text).startswith("Still running"):
            print(reply, file=sys.stderr)
            run_id = re.findall(r"\[run (\w+):", reply)[-1]
            result = await client.call_tool("execute_code", {"code": "", "resume": run_id})
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("person", help="the name to keep this host's sign-in under")
    parser.add_argument("code", help="the script")
    parser.add_argument("--url", default="http://127.0.0.1:8000/mcp")
    options = parser.parse_args()
    try:
        result = asyncio.run(execute(options.url, options.person, options.code))
    except* (MCPError, OAuthError, httpx2.HTTPError) as errors:
        error = errors
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        sys.exit(f"The request to {options.url} failed: {error}")
    print(result.content[0].text)
    sys.exit(result.is_error)


if __name__ == "__main__":
    main()
