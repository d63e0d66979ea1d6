"""Decides which tools a caller may see and call, and which need the user's approval."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, get_args

from codemode_stubgen.names import identifier
from mcp_codemode.calls.ask_patterns import is_asked
from mcp_codemode.catalog.globs import matcher
from mcp_codemode.catalog.tools import Catalog, CatalogServer, CatalogTool
from mcp_codemode.config.models import Group, Policy
from mcp_codemode.store.records import CallRecord

Verdict = Literal["allow", "confirm", "ask", "second person", "deny"]
"""What policy says of a tool, in rising strictness.

"confirm" is for a destructive tool, which may run without approval in some places where nobody can be asked. "ask" is
for a tool in `policy.ask`, which never does. "second person" is for a tool in `policy.secondPerson`.
"""

ApprovalMode = Literal["host", "default", "auto", "page"]
"""`policy.approvals`, in rising strictness.

"default" is the "auto" of a config that does not set it. It uses the Approvals page only for a host. A program or a
pipe may have nobody to look at a page, so it waits for one only if its config says so.
"""

_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_MODES: tuple[ApprovalMode, ...] = get_args(ApprovalMode)


class PolicyRules:
    """The gateway's policy together with one caller's own. The strictest wins, so a caller's can only narrow."""

    def __init__(self, gateway: Policy, *callers: Policy) -> None:
        self.adopt(gateway, *callers)

    def adopt(self, gateway: Policy, *callers: Policy) -> None:
        """Use these policies from now on, in live runs too."""
        self._policies = [gateway, *map(_without_default_for_destructive, callers)]
        self.read_only = any(policy.read_only for policy in self._policies)
        self.approvals = _approval_mode(gateway, callers)

        # The last answers of `view` and `verdict`. A loop asks about one catalog and one tool again and again.
        self._last_catalog = Catalog()
        self._last_view = self._last_catalog
        self._narrowed_servers: dict[CatalogServer, CatalogServer] = {}
        self._last_tool: CatalogTool | None = None
        self._last_verdict: Verdict = "deny"

    def verdict(self, tool: CatalogTool) -> Verdict:
        if tool is not self._last_tool:
            verdicts = [_verdict(policy, tool) for policy in self._policies]
            self._last_verdict = max(verdicts, key=_VERDICTS.index)
            self._last_tool = tool
        return self._last_verdict

    def view(self, catalog: Catalog) -> Catalog:
        """The catalog without the tools that are denied. A server with nothing allowed is left out too."""
        if catalog is self._last_catalog:
            return self._last_view

        narrowed = {}
        for server in catalog.servers:
            narrowed[server] = self._narrowed_servers.get(server) or self._without_denied_tools(server)
        shown = [narrow for whole, narrow in narrowed.items() if self._is_shown(whole, narrow)]

        self._narrowed_servers = narrowed
        self._last_catalog = catalog
        self._last_view = Catalog(tuple(shown))
        return self._last_view

    def withheld(self, calls: Iterable[CallRecord], catalog: Catalog) -> set[str]:
        """The tools of these recorded calls that are denied now, so that their results must not be shown."""
        distinct = {(call.tool, call.writes): call for call in calls if call.kept}
        return {call.tool for call in distinct.values() if self._denies_recorded(call, catalog)}

    def _denies_recorded(self, call: CallRecord, catalog: Catalog) -> bool:
        # The record says enough to judge a tool that is no longer in the catalog.
        names = _recorded_spellings(call)
        for policy in self._policies:
            if _denies(policy, names, read_only=not call.writes, destructive=call.destructive):
                return True
        # The tool's annotations may have been corrected since.
        tool = catalog.find(call.tool)
        if tool is None or tool.key != call.tool:
            return False
        return self.verdict(tool) == "deny"

    def _without_denied_tools(self, server: CatalogServer) -> CatalogServer:
        tools = tuple(tool for tool in server.tools if self.verdict(tool) != "deny")
        if len(tools) == len(server.tools):
            return server
        return replace(server, tools=tools)

    def _is_shown(self, whole: CatalogServer, narrowed: CatalogServer) -> bool:
        if whole.tools:
            return bool(narrowed.tools)
        # It has listed no tools, perhaps not yet.
        return not any(_denies_whole_server(policy, whole) for policy in self._policies)


def policies_of_groups(groups: Sequence[Group]) -> list[Policy]:
    """Return the policies of a member of these groups. Their `allow` lists unite, and all their other rules add up."""
    allowed = tuple(pattern for group in groups for pattern in group.policy.allow)
    return [group.policy.model_copy(update={"allow": allowed}) for group in groups]


def is_stricter(verdict: Verdict, than: Verdict) -> bool:
    return _VERDICTS.index(verdict) > _VERDICTS.index(than)


def _without_default_for_destructive(caller: Policy) -> Policy:
    """A caller's policy that says nothing of destructive tools leaves them to the gateway's."""
    if "destructive" in caller.model_fields_set:
        return caller
    return caller.model_copy(update={"destructive": "run"})


def _approval_mode(gateway: Policy, callers: Iterable[Policy]) -> ApprovalMode:
    mode: ApprovalMode = "default"
    if "approvals" in gateway.model_fields_set:
        mode = gateway.approvals
    for caller in callers:
        if "approvals" in caller.model_fields_set:
            mode = max(mode, caller.approvals, key=_MODES.index)
    return mode


def _verdict(policy: Policy, tool: CatalogTool) -> Verdict:
    names: Collection[str] = ()
    if _has_patterns(policy):  # Spelling out the names of thousands of tools takes time.
        names = tool.spellings
    if _denies(policy, names, read_only=tool.read_only, destructive=tool.destructive):
        return "deny"
    if is_asked(policy.second_person, tool):
        return "second person"
    if is_asked(policy.ask, tool):
        return "ask"
    if tool.destructive and policy.destructive == "ask" and not matcher(policy.trust)(names):
        return "confirm"
    return "allow"


def _has_patterns(policy: Policy) -> bool:
    return bool(policy.deny or policy.ask or policy.trust) or "*" not in policy.allow


def _denies(policy: Policy, names: Collection[str], *, read_only: bool, destructive: bool) -> bool:
    if policy.read_only and not read_only:
        return True
    if destructive and policy.destructive == "deny" and not matcher(policy.trust)(names):
        return True
    if matcher(policy.deny)(names):
        return True
    return not matcher(policy.allow)(names)


def _denies_whole_server(policy: Policy, server: CatalogServer) -> bool:
    """Whether every tool of a server would be denied, whatever its name."""
    names = (server.name, server.python_name)
    # No pattern spells a NUL, so only a wildcard for the whole tool name matches this.
    if matcher(policy.deny)(f"{name}.\0" for name in names):
        return True
    return not matcher(_server_globs(policy.allow))(names)


def _server_globs(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The prefixes of these patterns that may name a server. A server's name may hold dots, so each dot is tried."""
    globs = []
    for pattern in patterns:
        globs += [server for server, _ in _splits(pattern)]
        globs.append(pattern)
    return tuple(globs)


def _recorded_spellings(call: CallRecord) -> set[str]:
    """The same as `CatalogTool.spellings`, for a tool that only a record describes."""
    spellings = {call.tool}
    for server, tool in _splits(call.tool):
        # Python names follow from the originals, with a suffix where two clashed. Older records do not have them.
        python_key = call.python_tool or f"{identifier(server)}.{identifier(tool)}"
        python_server, _, python_tool = python_key.partition(".")
        if python_server.startswith(identifier(server)) and python_tool.startswith(identifier(tool)):
            spellings.add(f"{server}.{python_tool}")
            spellings.add(f"{python_server}.{tool}")
            spellings.add(f"{python_server}.{python_tool}")
    return spellings


def _splits(key: str) -> Iterator[tuple[str, str]]:
    """Each way to read `key` as `server.tool`. Both names may hold dots of their own."""
    parts = key.split(".")
    for dot in range(1, len(parts)):
        yield ".".join(parts[:dot]), ".".join(parts[dot:])
