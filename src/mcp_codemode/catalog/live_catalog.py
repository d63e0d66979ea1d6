"""Builds the catalog from what the upstreams list, and builds it again when they change."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from weakref import WeakValueDictionary

from codemode_stubgen import python_names
from mcp_codemode.catalog.globs import matcher
from mcp_codemode.catalog.tools import Catalog, CatalogServer, CatalogTool, unmasked_names
from mcp_codemode.common.models import Listing, Status, Tool
from mcp_codemode.config.models import McpServer, Server
from mcp_codemode.upstreams.group import UpstreamGroup

logger = logging.getLogger(__name__)


class LiveCatalog:
    """Gives the current catalog. A new one reuses the servers that have not changed, with all that they have cached."""

    def __init__(self, upstreams: UpstreamGroup, share_with: "LiveCatalog | None" = None) -> None:
        """Catalogs that share build a listing's tools once, and so have one search index and one set of validators."""
        self.upstreams = upstreams
        self._python_names: dict[str, str] = {}
        self._all_built: WeakValueDictionary[Hashable, CatalogServer] = WeakValueDictionary()
        if share_with:
            self._all_built = share_with._all_built
        self._built: dict[str, CatalogServer] = {}
        """The entries of `_all_built` that this catalog keeps alive."""
        self._catalog = Catalog()
        self._built_at_version: int | None = None
        self._named_at_reload: int | None = None

    @property
    def current(self) -> Catalog:
        upstreams = self.upstreams
        if self._built_at_version == upstreams.version:
            return self._catalog

        self._built_at_version = upstreams.version
        if self._named_at_reload != upstreams.reloads:  # Only a reload adds or removes servers.
            self._named_at_reload = upstreams.reloads
            self._python_names = dict(sorted(python_names(upstreams.names).items()))
            self._built = {name: built for name, built in self._built.items() if name in self._python_names}
        servers = [self._current_server(name, python_name) for name, python_name in self._python_names.items()]
        self._catalog = Catalog(tuple(servers))
        return self._catalog

    def _current_server(self, name: str, python_name: str) -> CatalogServer:
        status, listing = self.upstreams.state(name)
        settings = self.upstreams.supervisors[name].handle.server
        rules = (type(settings), settings.include, settings.exclude, settings.reads, settings.writes)
        key = (name, python_name, id(listing), rules)  # The entry holds the listing, so its id is not reused.
        built = self._all_built.get(key)
        if built is None:
            built = build_server(name, python_name, settings, status, listing)
            self._all_built[key] = built

        old = self._catalog.server(name)
        if old and self._built.get(name) is built and old.name == name and old.status == status:
            return old
        self._built[name] = built
        return built if built.status == status else replace(built, status=status)


def build_server(
    name: str, python_name: str, settings: Server, status: Status, listing: Listing | None
) -> CatalogServer:
    """Give a listing's tools their Python names, and apply the server's `include`, `exclude`, `reads` and `writes`."""
    listed = _distinct_tools(name, listing)
    tool_names = python_names(listed)
    is_included = matcher(settings.include)
    is_excluded = matcher(settings.exclude)
    is_declared_read = matcher(settings.reads)
    is_declared_write = matcher(settings.writes)
    # An OpenAPI upstream applies its own filters, which also know methods and paths.
    needs_filtering = isinstance(settings, McpServer)

    tools = []
    for tool in listed.values():
        tool_name = tool_names[tool.name]
        spellings = [tool.name, tool_name, f"{name}.{tool.name}", f"{python_name}.{tool_name}"]
        for unmasked in unmasked_names(tool):
            spellings += [unmasked, f"{name}.{unmasked}", f"{python_name}.{unmasked}"]
        if needs_filtering and (not is_included(spellings) or is_excluded(spellings)):
            continue

        if is_declared_write(spellings):
            read_only = False
            repeatable = False
        else:
            read_only = tool.read_only or is_declared_read(spellings)
            repeatable = read_only or tool.idempotent
        destructive = tool.destructive and not read_only
        tools.append(CatalogTool(name, python_name, tool_name, tool, read_only, repeatable, destructive))
    return CatalogServer(name, python_name, status, listing, tuple(tools))


def _distinct_tools(server: str, listing: Listing | None) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    if listing is None:
        return tools
    for tool in listing.tools:
        first = tools.setdefault(tool.name, tool)
        if first is not tool:
            logger.warning("%s lists the tool %r twice; the first is used", server, tool.name)
    return tools
