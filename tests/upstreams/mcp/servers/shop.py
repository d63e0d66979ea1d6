"""A server on the MCP SDK, which speaks both eras. Run as a script, it serves stdio."""

import json

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

FORM = {"type": "object", "properties": {"name": {"type": "string"}, "size": {"type": "integer", "default": 9}}}
REGIONAL = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


class Shop(Server):
    def __init__(self):
        self.bus = InMemorySubscriptionBus()
        self.names = ["era", "slow", "wait", "waiting", "ask", "grow", "régional"]
        self.waiting = 0
        super().__init__(
            "shop",
            instructions="Ask before you buy.",
            on_list_tools=self.tools,
            on_call_tool=self.call,
            on_subscriptions_listen=ListenHandler(self.bus),
            on_list_prompts=self.prompts,
            on_get_prompt=self.prompt,
            on_list_resources=self.resources,
            on_read_resource=self.resource,
        )

    def create_initialization_options(self, *_, **__):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def tools(self, ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=REGIONAL) for name in self.names])

    async def call(self, ctx, params):
        modern = ctx.protocol_version >= "2026"
        value = params.arguments
        match params.name:
            case "era":
                value = {"modern": modern}
            case "slow":
                await ctx.session.report_progress(1, 2, "half")
            case "wait":
                self.waiting += 1
                try:
                    await anyio.sleep_forever()
                finally:
                    self.waiting -= 1
            case "waiting":
                value = [self.waiting]
            case "ask" if not modern:
                answer = await ctx.session.elicit_form(value["region"], FORM, related_request_id=ctx.request_id)
                value = answer.model_dump(exclude_none=True)
            case "ask" if params.request_state == "asked":
                value = params.input_responses["q"].model_dump(exclude_none=True)
            case "ask":
                form = types.ElicitRequestFormParams(message=value["region"], requested_schema=FORM)
                return types.InputRequiredResult(
                    input_requests={"q": types.ElicitRequest(params=form)}, request_state="asked"
                )
            case "grow":
                self.names.append("grown")
                await (self.bus.publish(ToolsListChanged()) if modern else ctx.session.send_tool_list_changed())
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(value))])

    async def prompts(self, ctx, params):
        return types.ListPromptsResult(prompts=[types.Prompt(name="greet")])

    async def prompt(self, ctx, params):
        content = types.TextContent(text=f"Hello, {params.arguments['who']}")
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])

    async def resources(self, ctx, params):
        return types.ListResourcesResult(resources=[types.Resource(name="stock", uri="shop://stock")])

    async def resource(self, ctx, params):
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text='[{"sku": "A"}]')])


async def main():
    shop = Shop()
    async with stdio_server() as (read, write):
        await shop.run(read, write, shop.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
