"""An HTTP API as an upstream: one tool for each operation of its OpenAPI document."""

from mcp_codemode.upstreams.openapi.upstream import OpenApiUpstream

__all__ = ["OpenApiUpstream"]
