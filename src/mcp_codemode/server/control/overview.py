"""What a gateway shows of its servers, for the console."""

from mcp_codemode.catalog.search.answers import CatalogSearcher
from mcp_codemode.catalog.tools import CatalogServer
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.models import Json
from mcp_codemode.config.models import McpServer
from mcp_codemode.gateway import GatewayRuntime

DESCRIPTION_CHARS = 300
SEARCH_MATCHES = 5


class GatewayOverview:
    """The servers and tools that the user who runs the gateway may see. No caller's own listing is among them."""

    def __init__(self, runtime: GatewayRuntime) -> None:
        self._runtime = runtime

    async def servers(self) -> list[Json]:
        """Return each server's `name`, `kind`, `state`, `problem` and `tools`."""
        servers = [self._describe_server(server) for server in self._runtime.catalog.current.servers]
        return self._runtime.masker.value(servers)

    async def search(self, query: str) -> str:
        """Return what `search_tools` would print."""
        caller = self._runtime.caller()
        catalog = await self._runtime.visible_catalog(caller)
        await caller.shapes.refresh()
        budget = self._runtime.limits.output_chars * 9 // 10
        searcher = CatalogSearcher(
            self._runtime.index, catalog, caller.shapes.observed, budget, most_used=caller.shapes.usage.most_used
        )
        answer = await searcher.answer([query], SEARCH_MATCHES, None)
        return self._runtime.masker.text(answer.text)

    def _describe_server(self, server: CatalogServer) -> Json:
        runtime = self._runtime
        rules = runtime.caller().policy
        tools = [
            {
                "name": tool.tool.name,
                "description": clip(tool.tool.description, DESCRIPTION_CHARS),
                "read_only": tool.read_only,
            }
            for tool in server.tools
            if rules.verdict(tool) != "deny"
        ]
        if server.name == runtime.saved.upstream.name:
            kind = "saved scripts"
            problem = "\n".join(runtime.saved.upstream.problems.values())
        else:
            settings = runtime.upstreams.supervisors[server.name].handle.server
            kind = settings.transport if isinstance(settings, McpServer) else "openapi"
            problem = server.status.cause
        return {"name": server.name, "kind": kind, "state": server.status.state, "problem": problem, "tools": tools}
