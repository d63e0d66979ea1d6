"""Answers a host's MCP requests from the gateway, on any transport and in any protocol version."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError

from mcp_codemode.catalog import description
from mcp_codemode.catalog.tools import Catalog, CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError, Refusal
from mcp_codemode.common.models import ALL_MODES, Json, Result
from mcp_codemode.common.version import __version__
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.server import attachments, long_numbers, passthrough, tool_arguments
from mcp_codemode.server.handshake import CallerInstructions, Context, ElicitationModeDetector
from mcp_codemode.server.host_request import HostRequest, HostRequestTracker, ToolResponse, error_result
from mcp_codemode.server.list_changes import ListChangeNotifier, ListKind
from mcp_codemode.server.request_span import RequestFacts, request_span
from mcp_codemode.server.roots import RootsForwarder

_RETRY_MARGIN_SECONDS = 60


class _SdkServer(Server[Any]):
    """The SDK's server, which always declares that its lists can change. Over HTTP there is no option for that."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True, prompts_changed=True))


class McpAdapter:
    """The handlers of the SDK's server. A transport runs `server`, and says in `identify` who sent a request.

    A `shared` gateway has many hosts, so it passes no single host's roots or capabilities on to the upstreams.
    """

    def __init__(self, runtime: GatewayRuntime, identify: Callable[[Context], CallerState], *, shared: bool) -> None:
        self._runtime = runtime
        self._identify = identify
        self.list_changes = ListChangeNotifier(runtime, self._current_list)
        self.requests = HostRequestTracker(self._retry_seconds)
        self.server = _SdkServer(
            "mcp-codemode",
            version=__version__,
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self.call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_list_resources=attachments.list_resources,
            on_list_resource_templates=attachments.list_resource_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._listen,
        )
        self.server.middleware.clear()  # The SDK's only traces requests, which `request_span` does instead.
        self.server.middleware.append(CallerInstructions(lambda context: self.instructions(identify(context))))

        self._roots: RootsForwarder | None = None
        if shared:
            runtime.upstreams.elicitation_support.modes = ALL_MODES  # A host that connects later may support any mode.
        else:
            self.server.middleware.append(ElicitationModeDetector(runtime.upstreams.elicitation_support))
            self._roots = RootsForwarder(self.server, runtime.upstreams)

    def _retry_seconds(self) -> float:
        """Return how long a modern host has to come back with the answer to a question."""
        limits = self._runtime.limits
        return limits.approval_seconds + limits.run_seconds + _RETRY_MARGIN_SECONDS

    def instructions(self, caller: CallerState) -> str:
        return description.instructions(caller.policy.view(caller.catalog.current))

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        caller = self._identify(context)
        tools = await self._tools(caller)
        self.list_changes.note_served(context, caller, "tools", tools)
        return types.ListToolsResult.model_validate({"tools": tools})

    async def _list_prompts(self, context: Context, _: object) -> types.ListPromptsResult:
        caller = self._identify(context)
        prompts = await self._prompts(caller)
        self.list_changes.note_served(context, caller, "prompts", prompts)
        return types.ListPromptsResult(prompts=prompts)

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        return await self.list_changes.listen_handler_for(self._identify(context))(context, params)

    async def _current_list(self, caller: CallerState, kind: ListKind) -> object:
        if kind == "tools":
            return await self._tools(caller)
        return await self._prompts(caller)

    async def _tools(self, caller: CallerState) -> list[Json]:
        """Return the definition of `execute_code`, followed by those of the direct tools."""
        definition = await self._runtime.tool_definition(caller)
        catalog = await self._runtime.visible_catalog(caller)
        is_read_only = caller.policy.read_only or _has_only_reads(catalog)
        execute_code = {
            "name": definition.name,
            "description": definition.description,
            "inputSchema": definition.input_schema,
            "annotations": {"readOnlyHint": is_read_only, "destructiveHint": not is_read_only},
        }
        direct_tools = passthrough.direct_tools(catalog, self._runtime.config.codemode.direct)
        return [execute_code, *(passthrough.direct_definition(name, tool) for name, tool in direct_tools.items())]

    async def _prompts(self, caller: CallerState) -> list[types.Prompt]:
        prompts = passthrough.prompts(await self._runtime.visible_catalog(caller), caller.policy)
        return [prompt.definition.model_copy(update={"name": name}) for name, prompt in prompts.items()]

    async def _get_prompt(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        caller = self._identify(context)
        self._runtime.start()
        self._runtime.mask_http_token()

        async def work(request: HostRequest) -> types.GetPromptResult:
            catalog = await self._runtime.visible_catalog(caller)
            prompt = passthrough.prompts(catalog, caller.policy).get(params.name)
            if prompt is None:
                raise MCPError(types.INVALID_PARAMS, f"Unknown prompt {params.name[:80]!r}.")
            facts.target = params.name
            try:
                result, _ = await self._call_without_script(caller, request, prompt.tool, params.arguments or {})
            except CallError as error:
                raise MCPError(types.INTERNAL_ERROR, f"{prompt.tool.server}: {error}") from None
            return types.GetPromptResult.model_validate(jsonio.loads(result.value))

        with request_span(self._runtime.telemetry.tracing, context, "prompts/get") as facts:
            return await self.requests.serve(context, params, caller.name, work)

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        return await attachments.read(self._runtime.history, self._identify(context).name, params.uri)

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> ToolResponse:
        """Answer `tools/call`, for `execute_code` or a direct tool. The SDK and the stdio fast path both call this."""
        caller = self._identify(context)
        arguments = params.arguments or {}
        self._runtime.start()
        self._runtime.mask_http_token()

        async def work(request: HostRequest) -> types.CallToolResult:
            if self._roots:
                await self._roots.ask_once(request)
            if params.name == description.NAME:
                return await self._execute_code(caller, request, arguments)
            return await self._call_direct_tool(caller, request, params.name, long_numbers.unmark(arguments), facts)

        with request_span(self._runtime.telemetry.tracing, context, "tools/call") as facts:
            if params.name == description.NAME:
                facts.target = params.name
            response = await self.requests.serve(context, params, caller.name, work)
            if isinstance(response, types.CallToolResult) and response.is_error:
                facts.error_type = "tool_error"
            return response

    async def _execute_code(self, caller: CallerState, request: HostRequest, arguments: Json) -> types.CallToolResult:
        try:
            parsed = tool_arguments.parse(arguments)
        except Refusal as refusal:
            return error_result(str(refusal))
        reply = await self._runtime.runs.execute(
            caller, request.client, parsed.code, parsed.session, parsed.resume, dry_run=parsed.dry_run
        )
        if parsed.ignored_names:
            reply.notes = [*reply.notes, f"unknown argument ignored: {', '.join(map(repr, parsed.ignored_names))}"]
        if await self._runtime.config_changes.has_changed():
            reply.notes = [*reply.notes, "the config has changed: it applies once the user runs `mcp-codemode reload`"]

        text = types.TextContent(text=reply.text(self._runtime.limits.output_chars))
        media = [passthrough.media_block(item.mime_type, item.data) for item in reply.media]
        links = attachments.links(reply, request.context.protocol_version)
        return types.CallToolResult(content=[text, *media, *links], is_error=not reply.ok)

    async def _call_direct_tool(
        self, caller: CallerState, request: HostRequest, name: str, arguments: Json, facts: RequestFacts
    ) -> types.CallToolResult:
        settings = self._runtime.config.codemode
        catalog = await self._runtime.visible_catalog(caller)
        tool = passthrough.direct_tools(catalog, settings.direct).get(name)
        if tool is None:
            return error_result(description.misdirected(catalog, name, arguments))
        facts.target = name
        if not jsonio.is_finite(arguments):
            return error_result("Not sent: an argument is NaN, or too large for a float. Pass a finite number.")
        if tool.tool.source:  # A saved script needs the sandbox.
            return await self._execute_code(caller, request, {"code": passthrough.saved_script_call(tool, arguments)})

        try:
            result, links = await self._call_without_script(caller, request, tool, arguments)
        except CallError as error:
            return error_result(str(error))
        reply = passthrough.direct_result(tool, result, settings.limits.output_chars, is_write=not tool.read_only)
        reply.content += [types.TextContent(text=line) for line in links]
        return reply

    async def _call_without_script(
        self, caller: CallerState, request: HostRequest, tool: CatalogTool, arguments: Json
    ) -> tuple[Result, list[str]]:
        """Call a direct tool or a prompt. Return its result and any links for the user, or raise `CallError`."""
        request.client.origin = "direct_tool"
        return await self._runtime.runs.call_directly(caller, request.client, tool, arguments)


def _has_only_reads(catalog: Catalog) -> bool:
    """A server that has not listed its tools yet may turn out to have writes."""
    return all(server.listing for server in catalog.servers) and all(tool.read_only for tool in catalog)
