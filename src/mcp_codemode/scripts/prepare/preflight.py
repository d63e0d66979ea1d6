"""Finds what is certain to fail in a script, before any call goes out. Whatever is in doubt is left to the run.

The check needs the catalog, so it runs in the gateway. It reads only the script's outline, whose size is limited.
`session_names` is always the set of names that a session's earlier runs have bound.
"""

import asyncio
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from codemode_sandbox import available_modules
from codemode_sandbox.libraries import advice_for
from codemode_sandbox.predefined import JSON_SPELLINGS
from codemode_stubgen import stub
from mcp_codemode.catalog.arguments.binding import bind
from mcp_codemode.catalog.arguments.validation import violations
from mcp_codemode.catalog.tools import Catalog, CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import PREFLIGHT_CHARS, count
from mcp_codemode.scripts.prepare.literals import StaticArguments, is_known
from mcp_codemode.scripts.prepare.outline import ANY_NAME
from mcp_codemode.scripts.prepare.script import Script
from mcp_codemode.scripts.prepare.tool_calls import (
    JAVASCRIPT_GLOBALS,
    StaticToolCall,
    find_tool_calls,
    is_ordinary_name_error,
    uncaught_calls,
)

MAX_PROBLEMS = 40
"""More would not fit the reply, and each costs a search for near names."""

_YIELD_SECONDS = 0.001
"""The check lets the gateway's other tasks run this often."""
_MAX_ERRORS_PER_CALL = 10

# How `explain` shares out `PREFLIGHT_CHARS`.
_SOURCE_CHARS = 160
_PROBLEM_CHARS = 1000
_OMISSION_NOTE_CHARS = 50
_RESERVED_CHARS_PER_STUB = 400
_MAX_RESERVED_CHARS = 1200
_MIN_STUB_CHARS = 250
_MAX_STUB_CHARS = 1500

_JAVASCRIPT_ADVICE = """\
This is Python, not JavaScript. For example:
rows = await tools.SERVER.TOOL(key="value")
print([row["id"] for row in rows])"""
_NEW_TOOL_ADVICE = "If an earlier call adds it, end this script after that call: a new script will have the tool."


@dataclass(frozen=True)
class PreflightProblem:
    """One thing in a script that is certain to fail."""

    line: int
    text: str
    tool: CatalogTool | None = None
    """The tool whose stub would help."""
    unknown_tool: str | None = None
    """The `server.tool` as written, if there is no such server or tool."""
    column: int = 0

    def is_about(self, server: str) -> bool:
        if self.unknown_tool and self.unknown_tool.partition(".")[0] == server:
            return True
        return self.tool is not None and self.tool.server == server


def servers_called(script: Script, catalog: Catalog, session_names: set[str]) -> set[str]:
    """Return the servers whose tools `check` needs to know."""
    names = {module[1] for module in script.outline.star_imports if module[0] == "tools" and len(module) == 2}
    for call in find_tool_calls(script, catalog, session_names):
        if call.server in names or not catalog.server(call.server):
            continue
        if not is_ordinary_name_error(call, catalog):
            names.add(call.server)
    servers = [catalog.server(name) for name in names]
    return {server.name for server in servers if server}


async def check(script: Script, catalog: Catalog, session_names: set[str]) -> list[PreflightProblem]:
    """Return the script's problems in the order of their lines."""
    problems = list(_language_problems(script, session_names))
    problems += itertools.islice(_import_problems(script, catalog), MAX_PROBLEMS)
    servers_with_valid_calls: set[str] = set()
    next_yield = time.monotonic() + _YIELD_SECONDS
    for call in find_tool_calls(script, catalog, session_names):
        if len(problems) >= MAX_PROBLEMS:
            break
        if time.monotonic() > next_yield:
            await asyncio.sleep(0)
            next_yield = time.monotonic() + _YIELD_SECONDS
        problem = _call_problem(call, catalog, session_names)
        if problem:
            problems.append(problem)
        else:
            servers_with_valid_calls.add(call.server)
    problems = [_add_new_tool_advice(problem, servers_with_valid_calls, catalog) for problem in problems]
    return sorted(problems[:MAX_PROBLEMS], key=lambda problem: problem.line)


def _language_problems(script: Script, session_names: set[str]) -> Iterator[PreflightProblem]:
    """Yield the syntax error, or else the first call that is valid Python but meant as JavaScript."""
    if script.syntax_error:
        line, column, message = script.syntax_error
        if script.is_javascript:
            message += f"\n{_JAVASCRIPT_ADVICE}"
        yield PreflightProblem(line, message, column=column)
        return

    names = {name for name in JAVASCRIPT_GLOBALS & script.free_names if not _session_may_bind(name, session_names)}
    if not names:
        return
    calls = uncaught_calls(script, session_names)
    uses = [(call.line, call.written_path[0]) for call in calls if call.written_path[0] in names]
    if uses:
        line, name = min(uses)
        yield PreflightProblem(line, f"{name!r} is not defined. {_JAVASCRIPT_ADVICE}")


def _session_may_bind(name: str, session_names: set[str]) -> bool:
    return name in session_names or ANY_NAME in session_names


def _import_problems(script: Script, catalog: Catalog) -> Iterator[PreflightProblem]:
    if "sys.modules" in script.code:  # The script may supply a module itself.
        return
    for line, module in script.outline.imports:
        root = module.partition(".")[0]
        if root == "tools" or root in script.packages or module in available_modules():
            continue
        server = catalog.server(root)
        if server:
            advice = f"For the server, use tools.{server.python_name}, which needs no import."
        else:
            advice = advice_for(module)
        yield PreflightProblem(line, f"The module {module[:80]!r} is not available. {advice}")


def _call_problem(call: StaticToolCall, catalog: Catalog, session_names: set[str]) -> PreflightProblem | None:
    if is_ordinary_name_error(call, catalog):
        return None
    line = call.source.line
    server = catalog.server(call.server)
    if server is None:
        return _unknown_tool_problem(call, catalog)
    if call.name is None:
        path = f"tools.{server.python_name}"
        return PreflightProblem(line, f"{path} is a server. Call {path}.TOOL(...).")

    tool = server.find(call.name) if call.name else None
    if tool and call.is_undefined:
        return PreflightProblem(line, f"{call.server!r} is not defined. Call {tool.path}(...).", tool)
    if server.listing is None or server.status.state in ("connecting", "needs login"):
        return None  # Until a server has connected, its listing is at best a cached one.
    if tool is None:
        return _unknown_tool_problem(call, catalog)
    return _arguments_problem(call, tool, session_names)


def _unknown_tool_problem(call: StaticToolCall, catalog: Catalog) -> PreflightProblem:
    unknown = catalog.unknown(call.server, call.name)
    text = unknown.text
    if call.is_undefined:
        text = f"{call.server[:80]!r} is not defined. {text}"
    as_written = f"{call.server}.{call.name}" if call.name else call.server
    return PreflightProblem(call.source.line, text, unknown.likeliest, as_written)


def _arguments_problem(call: StaticToolCall, tool: CatalogTool, session_names: set[str]) -> PreflightProblem | None:
    arguments = call.arguments
    if arguments.args:
        for key in call.source.unquoted_keys:
            if not _session_may_bind(key, session_names) and key in tool.parameters.keys:
                text = f"{key!r} is not defined. This is Python, not JavaScript: write {key}=..., with no braces."
                return PreflightProblem(call.source.line, text, tool)
    if not session_names.isdisjoint(JSON_SPELLINGS):  # Any value may be a `null` that now means something else.
        arguments = arguments.without_values()
    errors = _argument_errors(tool, arguments)
    if not errors:
        return None
    return PreflightProblem(call.source.line, f"{tool.path}: {'; '.join(errors[:_MAX_ERRORS_PER_CALL])}.", tool)


def _argument_errors(tool: CatalogTool, given: StaticArguments) -> list[str]:
    """Return the errors that hold whatever the unknown arguments turn out to be."""
    if given.has_all_names or len(given.args) > 1:
        arguments, binding_errors = bind(tool.parameters, given.args, given.kwargs)
    else:  # A required argument may be among those whose names are unknown.
        arguments, binding_errors = bind(replace(tool.parameters, required=()), (), given.kwargs)

    known = {key: value for key, value in arguments.items() if is_known(value)}
    if given.has_all_names and not binding_errors and len(known) == len(arguments):
        return violations(tool, known)
    if not known:
        return binding_errors
    value_errors = violations(tool, known, only=known)
    # Under `if`, the rule for one argument may depend on another, whose value is not known.
    if value_errors and b'"if":' in jsonio.dumps(tool.tool.schemas.input):
        return binding_errors
    return binding_errors + value_errors


def _add_new_tool_advice(problem: PreflightProblem, called_servers: set[str], catalog: Catalog) -> PreflightProblem:
    """Add advice to an unknown tool's problem, if another of the script's calls might make the server add that tool.

    The script is still refused. Letting it run would let every typo follow a write.
    """
    if problem.unknown_tool is None:
        return problem
    for name in called_servers:
        server = catalog.server(name)
        if server is None or not server.may_announce_tools:
            continue
        if problem.unknown_tool.startswith((f"{server.name}.", f"{server.python_name}.")):
            return replace(problem, text=f"{problem.text} {_NEW_TOOL_ADVICE}")
    return problem


def explain(script: Script, problems: list[PreflightProblem]) -> str:
    """Return the text for the model: each problem with its source line, then the stubs of the tools concerned."""
    or_more = " or more" if len(problems) == MAX_PROBLEMS else ""
    heading = f"Not run, and nothing was sent: {count(len(problems), 'problem')}{or_more}."
    tools = list(dict.fromkeys(problem.tool for problem in problems if problem.tool))
    reserved_for_stubs = min(len(tools) * _RESERVED_CHARS_PER_STUB, _MAX_RESERVED_CHARS)
    chars_left = PREFLIGHT_CHARS - len(heading) - _OMISSION_NOTE_CHARS

    source_lines = script.code.replace("\r\n", "\n").replace("\r", "\n").split("\n", problems[-1].line)
    by_text: dict[str, list[PreflightProblem]] = {}
    for problem in problems:
        by_text.setdefault(problem.text, []).append(problem)
    parts = [heading]
    for shown, group in enumerate(by_text.values()):
        part = _describe_group(group, source_lines)
        if len(part) >= chars_left - reserved_for_stubs:
            parts.append(f"…and {len(by_text) - shown} more, from line {group[0].line} on.")
            break
        parts.append(part)
        chars_left -= len(part) + 1
    return "\n".join([*parts, *_stubs(tools, chars_left)])


def _describe_group(group: list[PreflightProblem], source_lines: list[str]) -> str:
    """Describe problems that have the same text, showing the source of only the first."""
    first, *others = group
    text = f"line {first.line}: {_source_excerpt(source_lines, first)}\n  {first.text[:_PROBLEM_CHARS]}"
    if others:
        other_lines = ", ".join(f"line {problem.line}" for problem in others)
        text += f" (also {other_lines})"
    return text


def _source_excerpt(source_lines: list[str], problem: PreflightProblem) -> str:
    """Return the problem's line, or the part of a long line that is around the problem's column."""
    if problem.line > len(source_lines):
        return ""
    line = source_lines[problem.line - 1].rstrip()
    start = max(0, min(problem.column - _SOURCE_CHARS // 2, len(line) - _SOURCE_CHARS))
    end = start + _SOURCE_CHARS
    excerpt = line[start:end].lstrip()
    if start > 0:
        excerpt = f"…{excerpt}"
    if end < len(line):
        excerpt += "…"
    return excerpt


def _stubs(tools: list[CatalogTool], chars_left: int) -> Iterator[str]:
    """Yield the stubs that fit, each after a blank line. Every tool gets an equal share of the room that is left."""
    separator_chars = len("\n\n")
    for index, tool in enumerate(tools):
        share = chars_left // (len(tools) - index) - separator_chars
        text = stub(tool.function(), max(_MIN_STUB_CHARS, min(_MAX_STUB_CHARS, share))).text
        if len(text) + separator_chars <= chars_left:
            yield f"\n{text}"
            chars_left -= len(text) + separator_chars
