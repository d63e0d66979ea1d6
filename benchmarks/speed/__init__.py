"""How fast the gateway is: beside FastMCP and direct calls, and as the work grows."""
