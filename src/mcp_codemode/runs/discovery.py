"""What a script can learn about the tools: `search_tools`, `describe_tool` and `dir`."""

from collections.abc import Sequence

from codemode_stubgen import signature, stub
from mcp_codemode.broker.route import Scope
from mcp_codemode.catalog import Catalog, LiveCatalog
from mcp_codemode.config.models import Limits
from mcp_codemode.runs.report import Refusal, count, cut
from mcp_codemode.runs.shapes import Shapes
from mcp_codemode.search import SearchIndex

LISTING_SECONDS = 10
"""How long discovery waits for servers whose tools have never been seen."""


class Discovery:
    """One run's view of the catalog."""

    def __init__(self, scope: Scope, live: LiveCatalog, index: SearchIndex, shapes: Shapes, limits: Limits) -> None:
        self.notes: list[str] = []
        """For the reply's last line."""
        self._scope = scope
        self._live = live
        self._index = index
        self._shapes = shapes
        self._chars = limits.output_chars

    async def _catalog(self) -> Catalog:
        await self._live.upstreams.listed(LISTING_SECONDS)
        self._scope.catalog = self._scope.catalog.filled_from(self._live.current)
        return self._scope.rules.view(self._scope.catalog)

    async def names(self, server: str | None) -> list[str]:
        catalog = await self._catalog()
        if server is None:
            return [section.python_name for section in catalog.sections]
        if not (section := catalog.section(server)):
            raise Refusal(catalog.unknown(server))
        return [entry.python_name for entry in section.entries]

    async def describe(self, paths: Sequence[str]) -> str:
        catalog = await self._catalog()
        if not paths:
            lines = [
                f"tools.{s.python_name}: {count(len(s.entries), 'tool')}; {s.state_text}" for s in catalog.sections
            ]
            return cut("\n".join(lines), self._chars)
        return "\n\n".join(self._describe(catalog, path, self._chars // len(paths)) for path in paths)

    def _describe(self, catalog: Catalog, path: str, chars: int) -> str:
        if entry := catalog.find(path):
            return stub(entry.function(self._shapes.observed(entry)), chars).text
        server, _, name = path.removeprefix("tools.").partition(".")
        if not name and (section := catalog.section(server)):
            return cut("\n".join(signature(entry.function()) for entry in section.entries), chars)
        return catalog.unknown(server, name or None)
