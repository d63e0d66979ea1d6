"""What the tests of repair, pre-flight and shapes share."""

from codemode_stubgen import python_names
from mcp_codemode.catalog import Catalog, make_section
from mcp_codemode.config.models import McpServer
from mcp_codemode.models import Listing, Status
from mcp_codemode.upstreams.mcp.tools import tool_from_definition


def catalog_of(servers, state="ready"):
    """A catalog from each server's MCP tool definitions, or from None where it has listed nothing."""
    sections = []
    for name, python_name in python_names(servers).items():
        listing = None if servers[name] is None else Listing(tuple(map(tool_from_definition, servers[name])))
        sections.append(make_section(name, python_name, McpServer(command="unused"), Status(state), listing))
    return Catalog(tuple(sections))


def flattened(code):
    return code.replace("\n", "\\n")


def fenced(code):
    return f"```python\n{code}\n```"


def indented(code):
    return "\n".join(line and f"    {line}" for line in code.split("\n"))


def tool(name, required=(), /, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(required)}}
