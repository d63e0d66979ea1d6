"""The text that introduces the tool to the model, fitted to its budget. It depends on the catalog alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from codemode_stubgen import signature, stub
from mcp_codemode.catalog import Catalog, Entry
from mcp_codemode.models import Json

NAME = "execute_code"

GUIDE = """\
Run a Python script that calls tools. Only its prints and last expression come back.
Do the whole task in one script: chain calls, gather independent ones, filter in code, print only what you need. \
Never state a result that you did not fetch.
rows = await tools.SERVER.TOOL(key=value)  # keywords only; returns parsed JSON or text; raises ToolError
more = await asyncio.gather(*(tools.SERVER.TOOL(id=r["id"]) for r in rows))
print(search_tools("step one", "step two")) shows stubs to call; print(describe_tool("server.tool")) one in full.
Standard library only; no files or network."""

INPUT_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "session": {"type": "string", "description": "A name that keeps variables between runs"},
        "resume": {"type": "string", "description": "A failed run's id; its completed calls are not repeated"},
    },
    "required": ["code"],
}


@dataclass(frozen=True)
class ToolDefinition:
    """The tool, for any LLM API."""

    name: str
    description: str
    input_schema: Json


def describe(catalog: Catalog, observed: Callable[[Entry], Json | None], max_bytes: int) -> str:
    """The guide, then the most detailed view of the catalog that fits."""
    room = max_bytes - len(GUIDE.encode()) - 2
    tiers = (
        (stub(entry.function(observed(entry))).text for entry in catalog),
        (signature(entry.function(observed(entry))) for entry in catalog),
        (f"tools.{s.python_name}: {', '.join(e.python_name for e in s.entries)}" for s in catalog.sections),
    )
    text = next(filter(None, (_fitted(tier, room) for tier in tiers)), None) or _servers(catalog, room)
    return f"{GUIDE}\n\n{text}"


def instructions(catalog: Catalog) -> str:
    """For hosts that load tools on demand, and so read only this at first."""
    names = list(_within((section.name for section in catalog.sections), 350))
    more = f" and {rest} more" if (rest := len(catalog.sections) - len(names)) else ""
    return f"Use {NAME} for the tools of these servers: {', '.join(names) or 'none'}{more}."


def misdirected(catalog: Catalog, name: str, arguments: Json) -> str:
    """For a host that calls an upstream's tool as if it were ours: the script that would do it."""
    entry = catalog.find(name) or catalog.find(name.replace("__", ".", 1))
    entry = entry or next((e for e in catalog if name in (e.tool.name, f"{e.server}_{e.tool.name}")), None)
    if entry:
        names = {key: python_name for python_name, key in entry.parameters.keys.items()}
        plain = all(key in names for key in arguments)
        listed = ", ".join(f"{names[k]}={v!r}" for k, v in arguments.items()) if plain else f"**{arguments!r}"
        script = f"await {entry.path}({listed if len(listed) <= 2000 else '...'})"
    else:
        script = f"print(search_tools({name[:80]!r}))"
    return f"There is no tool {name[:80]!r} here. Call {NAME} with this code:\n{script}"


def _servers(catalog: Catalog, room: int) -> str:
    head = (
        f"{sum(len(s.entries) for s in catalog.sections)} tools on {len(catalog.sections)} servers; use search_tools: "
    )
    return head + ", ".join(_within((s.python_name for s in catalog.sections), room - len(head)))


def _fitted(parts: Iterable[str], room: int) -> str | None:
    kept = []
    for part in parts:
        if (room := room - len(part.encode()) - 1) < 0:
            return None
        kept.append(part)
    return "\n".join(kept)


def _within(parts: Iterable[str], room: int) -> Iterator[str]:
    for part in parts:
        if (room := room - len(part.encode()) - 2) < 0:
            return
        yield part
