"""MCP servers as upstreams. Importing this package does not import the MCP SDK."""

from mcp_codemode.upstreams.mcp.upstream import McpUpstream

__all__ = ["McpUpstream"]
