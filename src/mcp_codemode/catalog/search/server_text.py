"""Prints servers for the model: their state, their instructions and their tools. Budgets are in bytes."""

from collections.abc import Callable, Iterable, Sequence

from codemode_stubgen import signature
from codemode_stubgen.text import clip, first_sentence, one_line, printable, size
from mcp_codemode.catalog.tools import CatalogServer, CatalogTool
from mcp_codemode.common.budgets import INSTRUCTIONS_BYTES
from mcp_codemode.common.models import Json

ObservedSchema = Callable[[CatalogTool], Json | None]
"""Gives the learned schema of a tool's results."""

MIN_SIGNATURE_BYTES = 100
MAX_TOOL_BYTES = 300
MIN_SUMMARY_BYTES = 20


def is_down(server: CatalogServer) -> bool:
    return server.status.state in ("failed", "needs login")


def overview(servers: Iterable[CatalogServer], budget: int) -> str:
    """A line for each server. Those that are down come first, since not all may fit."""
    lines = [server_line(server) for server in sorted(servers, key=is_down, reverse=True)]
    if not lines:
        return "There are no servers."
    return join_what_fits(lines, budget, "…{} more servers; dir(tools) names all")


def server_line(server: CatalogServer) -> str:
    """A server's name, its number of tools and its state."""
    if not server.listing:
        tools = "no tools listed"
    elif len(server.tools) == 1:
        tools = "1 tool"
    else:
        tools = f"{len(server.tools)} tools"
    if server.status.state == "ready" or (server.status.state == "idle" and server.listing):
        return f"tools.{server.python_name}: {tools}, ready"
    return f"tools.{server.python_name}: {tools}; {clip(one_line(server.state_text), 300)}"


def server_page(server: CatalogServer, observed: ObservedSchema, budget: int) -> str:
    """A server's state and its own instructions, then its tools in as much detail as fits."""
    text = f"# {server_line(server)}"
    instructions = server.listing.instructions[: INSTRUCTIONS_BYTES * 2].strip() if server.listing else ""
    if instructions:
        quoted = "\n".join(f"# {printable(line)}" for line in instructions.splitlines() if line.strip())
        text += f"\n# The server's own instructions:\n{clip(quoted, min(INSTRUCTIONS_BYTES, budget // 4))}"
    if server.tools:
        text += "\n" + _tool_list(server, observed, budget - size(text) - 1)
    return text


def join_what_fits(parts: Sequence[str], budget: int, marker: str, separator: str = "\n") -> str:
    """Join as many parts as fit, and then `marker` with the number of those that did not."""
    whole = separator.join(parts)
    if size(whole) <= budget or not parts:
        return whole
    budget -= size(marker.format(len(parts)))
    kept = []
    for part in parts:
        budget -= size(part) + len(separator)
        if budget < 0:
            break
        kept.append(part)
    return separator.join([*kept, marker.format(len(parts) - len(kept))])


def _tool_list(server: CatalogServer, observed: ObservedSchema, budget: int) -> str:
    """The first of these that fits: signatures, paths with summaries, or names."""
    tools = server.tools
    share = min(budget // len(tools) - 1, MAX_TOOL_BYTES)
    # A signature overruns its share rather than lose a required parameter, so a smaller share is tried too.
    for line_bytes in (share, share * 3 // 4):
        if line_bytes >= MIN_SIGNATURE_BYTES:
            signatures = (signature(tool.function(observed(tool)), line_bytes) for tool in tools)
            text = _join_if_all_fit(signatures, budget)
            if text:
                return text
    text = _join_if_all_fit((_path_and_summary(tool, share) for tool in tools), budget)
    if text:
        return text
    marker = f'# …{{}} more; narrow it down with search_tools("…", server="{server.python_name}")'
    return join_what_fits([tool.python_name for tool in tools], budget, marker)


def _join_if_all_fit(lines: Iterable[str], budget: int) -> str | None:
    """Join all the lines, or return None as soon as they pass the budget."""
    budget += 1  # The last line needs no newline.
    kept = []
    for line in lines:
        budget -= size(line) + 1
        if budget < 0:
            return None
        kept.append(line)
    return "\n".join(kept)


def _path_and_summary(tool: CatalogTool, budget: int) -> str:
    summary_bytes = budget - size(tool.path) - len("  # ")
    if summary_bytes < MIN_SUMMARY_BYTES:
        return tool.path
    summary = first_sentence(tool.tool.description)
    return f"{tool.path}  # {clip(summary, summary_bytes)}" if summary else tool.path
