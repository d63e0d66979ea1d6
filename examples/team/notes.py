"""A notes service as an MCP server, in which each account has its own notes. They are kept in memory.

`python notes.py` serves stdio, for the account whose API key is in NOTES_KEY.
`python notes.py --http` is the hosted version, where an account logs in with OAuth at the demo issuer.
"""

import os
import sys
from collections import defaultdict
from urllib.parse import urlsplit

import anyio
import jwt
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

ISSUER = "http://127.0.0.1:9000"
HOSTED_URL = "http://127.0.0.1:9001/mcp"
ACCOUNTS_BY_KEY = {"key-of-first": "first", "key-of-second": "second"}
NOTES: dict[str, list[str]] = defaultdict(list, first=["Draft budget", "Launch plan"], second=["Interview questions"])


class IssuerTokens:
    """Accepts the demo issuer's access tokens, if they are meant for this server."""

    def __init__(self) -> None:
        self._keys = jwt.PyJWKClient(f"{ISSUER}/jwks")

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            key = await anyio.to_thread.run_sync(self._keys.get_signing_key_from_jwt, token)
            claims = jwt.decode(token, key, ["RS256"], audience=HOSTED_URL, issuer=ISSUER)
        except jwt.PyJWTError:
            return None
        return AccessToken(token=token, client_id=claims["client_id"], scopes=[], subject=claims["sub"])


def notes_of_account() -> list[str]:
    login = get_access_token()
    if login:
        return NOTES[login.subject]
    account = ACCOUNTS_BY_KEY.get(os.environ.get("NOTES_KEY", ""))
    if account is None:
        raise ToolError("No account has that API key.")
    return NOTES[account]


auth = AuthSettings(issuer_url=ISSUER, resource_server_url=HOSTED_URL, validate_token_resource=False)
server = MCPServer("notes", log_level="WARNING", auth=auth, token_verifier=IssuerTokens())


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def list_notes() -> list[str]:
    """List the titles of your notes."""
    return notes_of_account()


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
async def delete_note(title: str) -> list[str]:
    """Delete one of your notes for good, and list those that are left."""
    notes = notes_of_account()
    if title not in notes:
        raise ToolError(f"You have no note with the title {title!r}.")
    notes.remove(title)
    return notes


if __name__ == "__main__":
    if "--http" in sys.argv:
        server.run("streamable-http", port=urlsplit(HOSTED_URL).port)
    else:
        server.run()
