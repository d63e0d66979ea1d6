"""An MCP gateway that puts any number of servers and APIs behind one `execute_code` tool."""
