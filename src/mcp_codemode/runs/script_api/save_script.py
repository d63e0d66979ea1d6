"""`save_script`: stores a script's source as a tool, once the user has approved that very source."""

import os

from codemode_sandbox import Sandbox
from mcp_codemode.calls.call import CallRequest, ToolCall
from mcp_codemode.calls.context import RunContext
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.callers import ANONYMOUS, is_team_caller
from mcp_codemode.common.errors import CallError, Refusal
from mcp_codemode.common.models import Result, Tool
from mcp_codemode.common.secrets import MASK
from mcp_codemode.runs.run import Run
from mcp_codemode.runs.script_api.messages import SaveScriptMessage, storable_line
from mcp_codemode.runs.services import Services
from mcp_codemode.scripts.saved.folder import SavedFolder
from mcp_codemode.scripts.saved.loader import read_tool
from mcp_codemode.scripts.saved.signature import InvalidSavedScript

MAX_SOURCE_CHARS = 16_000
"""A host's form shows this much whole, and a person can still read it."""
SAVE_SCRIPT = "save_script"


async def save_script(services: Services, context: RunContext, run: Run, message: SaveScriptMessage) -> str:
    """Return a line that says how to call the script. Raises `Refusal`."""
    if is_team_caller(run.caller.name):
        raise Refusal("Not saved: every caller of this gateway would run it, so only its operator can add scripts.")
    if MASK in message.source or run.masker.text(message.source) != message.source:
        raise Refusal("Not saved: the source holds a secret. The gateway adds credentials to calls itself.")

    script = await _read_script(message, services.sandbox)
    folder = services.saved
    path = folder.path_for(script.name)
    confirmation = f"Saved as {path}. Call it as tools.{folder.upstream.name}.{script.name}(...)."
    if folder.has(script):
        return confirmation
    if run.plan.dry_run:
        return f"Not saved, as this is a dry run. A resume asks the user about {path}."

    def store() -> Result:
        try:
            folder.store(script)
        except Refusal as refusal:
            raise CallError(str(refusal)) from None
        return Result(jsonio.dumps(confirmation))

    mode = context.policy.approvals
    if run.caller.name == ANONYMOUS:
        mode = "page"  # Any local program could answer its own form, and every gateway would then run the script.
    try:
        await services.router.call_builtin(_as_call(context, folder, script, message.line), "save_script", mode, store)
    except CallError as error:
        raise Refusal(str(error).replace("Not sent:", "Not saved:", 1)) from None
    await _offer_saved_scripts(services, context, folder)
    return confirmation


async def _read_script(message: SaveScriptMessage, sandbox: Sandbox) -> Tool:
    size = len(message.source)
    if size > MAX_SOURCE_CHARS:
        raise Refusal(f"Not saved: the source has {size:,} characters. The limit is {MAX_SOURCE_CHARS:,}.")
    # Python ends a line at a carriage return too, and the user must see the same lines as Python.
    source = message.source.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return await read_tool(message.name, source, sandbox)
    except InvalidSavedScript as error:
        raise Refusal(f"Not saved: line {error.line} of the source: {str(error).rstrip('.')}.") from None


def _as_call(context: RunContext, folder: SavedFolder, script: Tool, line: int) -> ToolCall:
    """To policy and the audit log, saving is a write to the tool `saved.save_script`."""
    server = folder.upstream.name
    path = folder.path_for(script.name)
    arguments = {"name": script.name}
    if os.path.lexists(path):
        arguments["replaces"] = str(path)
    arguments["source"] = script.source

    definition = Tool(SAVE_SCRIPT, "", script.load_schemas)
    tool = CatalogTool(server, server, SAVE_SCRIPT, definition, read_only=False, repeatable=True, destructive=False)
    call = ToolCall(context, CallRequest(server, SAVE_SCRIPT, arguments, line=storable_line(line)), tool.key)
    call.tool = tool
    return call


async def _offer_saved_scripts(services: Services, context: RunContext, folder: SavedFolder) -> None:
    """Make the new script callable, in this run too."""
    server = folder.upstream.name
    upstreams = services.upstreams
    context.catalog.release(server)  # The run may be holding the scripts from before a reload.
    upstreams.offer(folder.upstream)
    await upstreams.connected([server])
    context.catalog.follow_reloads()
