"""Where tools come from: MCP servers and OpenAPI services, behind one protocol."""
