"""Ranks a catalog's tools for a query. Keywords always answer, and embeddings join in once they are ready."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio

from mcp_codemode.catalog.search.embedding.similarity import Embeddings, EmbeddingsNotReady, Report, choose_backend
from mcp_codemode.catalog.search.keywords import SLICE_SECONDS, KeywordIndex, KeywordView, Scores
from mcp_codemode.catalog.search.queries import parse_query
from mcp_codemode.catalog.search.ranking import final_scores, keyword_scores

if TYPE_CHECKING:  # The embedding process imports this package, and must start quickly.
    from mcp_codemode.catalog.tools import Catalog, CatalogServer, CatalogTool
    from mcp_codemode.config.models import Search

MIN_SIMILARITY = 0.25
"""If no tool shares a word with the query and none has this cosine with it, nothing matches."""
MODEL_WAIT_SECONDS = 1.5
"""How long after the model is given work a search may wait for it, if it is about to finish."""


@dataclass(frozen=True)
class Ranking:
    """The tools that match one query, best first."""

    tools: list[CatalogTool]
    by_meaning_alone: bool
    """Whether only embeddings found the tools, because none shares a word with the query."""
    fallback_reason: str | None
    """Why embeddings took no part, if they were meant to."""


class SearchIndex:
    """The keyword index and the embeddings of a gateway's tools. All callers share it."""

    def __init__(self, settings: Search) -> None:
        self._settings = settings
        backend = choose_backend(settings)
        self._embeddings = None if backend == "keyword" else Embeddings(backend, settings.model)
        self._keywords = KeywordIndex()
        self._views: WeakKeyDictionary[Catalog | CatalogServer, KeywordView] = WeakKeyDictionary()
        self._tools: list[CatalogTool] = []
        self._changed = asyncio.Event()

    @property
    def status(self) -> str:
        """One line that says what answers searches and, if that is keywords alone, why."""
        if self._embeddings:
            return self._embeddings.status
        if self._settings.backend == "auto":
            return "keyword (embeddings need the extra `search`, and onnxruntime)"
        return "keyword"

    async def run(self) -> None:
        """Keep the index up to date until cancelled."""
        async with anyio.create_task_group() as tasks:
            if self._embeddings:
                tasks.start_soon(self._embeddings.run)
            while True:
                await self._changed.wait()
                self._changed.clear()
                await self._keywords.add(self._tools, pause_seconds=SLICE_SECONDS)

    def update(self, catalog: Catalog) -> None:
        """Have the whole catalog indexed in the background."""
        tools = list(catalog)
        if tools == self._tools:
            return
        self._tools = tools
        self.drop_if_mostly_unused()
        if self._embeddings:
            self._embeddings.set_tools(tools)
        self._changed.set()

    def drop_if_mostly_unused(self) -> None:
        """Begin a new keyword index if most tools in this one are gone, or were some caller's own."""
        if len(self._keywords.numbers) > 2 * len(self._tools) + 100:
            self._keywords = KeywordIndex()
            self._changed.set()

    async def warm(self, catalog: Catalog, report: Report) -> None:
        """Fetch the model and embed every tool, or stop when that fails. Needs `run` to be running."""
        self.update(catalog)
        if self._embeddings:
            await self._embeddings.warm(self._tools, report)

    async def search(
        self,
        scope: Catalog | CatalogServer,
        query: str,
        limit: int,
        *,
        model_wait: float = MODEL_WAIT_SECONDS,
        used: Iterable[CatalogTool] = (),
    ) -> Ranking:
        """Rank the tools in `scope`. A tool that the query names comes first, and the `used` ones gain a little."""
        view = await self._view(scope)
        parsed = await parse_query(query, view)
        similarities = None
        fallback_reason = None
        if self._embeddings and view.tools and self._embeddings.understands(query):
            try:
                similarities = await self._embeddings.similarities(view, parsed.text, model_wait)
            except EmbeddingsNotReady as reason:
                fallback_reason = str(reason)

        keywords = keyword_scores(parsed, view)
        cosines = None
        if similarities and (keywords or similarities.best >= MIN_SIMILARITY):
            cosines = similarities.centred
        scores = final_scores(parsed, view, keywords, cosines, view.positions_of(used))
        named = _named_tools(view, query, scores)
        positions = dict.fromkeys(named + heapq.nlargest(limit, scores, key=scores.__getitem__))
        best = [view.tools[position] for position in positions]
        by_meaning_alone = bool(best) and not keywords and not named
        return Ranking(best[:limit], by_meaning_alone, fallback_reason)

    async def by_keywords(self, catalog: Catalog, query: str, limit: int) -> list[CatalogTool]:
        """The best matches by keywords alone. This never starts the model."""
        view = await self._view(catalog)
        scores = view.scores(query)
        return [view.tools[position] for position in heapq.nlargest(limit, scores, key=scores.__getitem__)]

    async def _view(self, scope: Catalog | CatalogServer) -> KeywordView:
        if scope not in self._views:
            index = self._keywords  # `update` may replace it during the await.
            await index.add(scope.tools)
            self._views.setdefault(scope, KeywordView(index, scope.tools))
        return self._views[scope]


def _named_tools(view: KeywordView, query: str, scores: Scores) -> list[int]:
    """The tools that a query names: the best of each name, then the second best, as many servers may share a name."""
    groups = []
    for name, positions in view.named(query):
        exact = {position for position in positions if name in _spellings(view.tools[position])}
        groups.append(sorted(positions, key=lambda position: (position not in exact, -scores.get(position, 0))))
    return [position for position in chain.from_iterable(zip_longest(*groups)) if position is not None]


def _spellings(tool: CatalogTool) -> set[str]:
    return {tool.tool.name, tool.python_name, tool.path, *tool.spellings}
