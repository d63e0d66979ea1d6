"""Masks secrets in everything that an upstream lists, returns or raises. Every upstream is wrapped in this.

Two kinds of text are masked elsewhere. What an MCP server sends during a call (progress and questions) is masked by its
channel. And an upstream that shortens or rewords a text must mask it first, since part of a secret cannot be found.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import TOOL_ERROR_CHARS
from mcp_codemode.common.errors import AccountRequired, CallError
from mcp_codemode.common.models import (
    MAX_ERROR_BYTES,
    Json,
    Listing,
    Prompt,
    Result,
    Schemas,
    Status,
    Tool,
    UpstreamCall,
)
from mcp_codemode.common.secrets import MASK, Masker
from mcp_codemode.common.secrets.write_back import holds_encoded_mask
from mcp_codemode.upstreams.base import LIST_RESOURCES, READ_RESOURCE, Upstream
from mcp_codemode.upstreams.identity import Destination
from mcp_codemode.upstreams.masked_choices import holds_mask, with_real_choices

logger = logging.getLogger(__name__)

_CAUSE_CHARS = 10_000
_MAY_BE_CUT_CHARS = 16_000
"""An HTTP error's body is read only up to a limit. A text of this length may have been cut there."""
_GAP_BETWEEN_LITERALS = re.compile(r"""["'][\s+]+["']""")
_ENCODED_MASK_ERROR = (
    f"Not sent: the arguments hold {MASK} in an encoded form. It stands in for a secret and would overwrite it. "
    "Send only the parts that need to change."
)
_FOREIGN_SECRET_ERROR = (
    "Not sent: the arguments hold a secret that this server does not have, such as one from a file that the script "
    f"unpacked. Print them to see where: it shows as {MASK}. Leave that part out, and send the rest."
)


class MaskedUpstream:
    """Wraps an upstream, so that the rest of the gateway sees only masked listings, results and errors."""

    def __init__(self, inner: Upstream, masker: Masker) -> None:
        self.name = inner.name
        self.status = Status()
        self.listing: Listing | None = None
        self._inner = inner
        self._masker = masker
        self._unmasked_listing: Listing | None = None
        self._first_attempt_ended = asyncio.Event()
        self._copy_inner_state()

    async def run(self, changed: Callable[[], None]) -> None:
        def on_change() -> None:
            self._copy_inner_state()
            changed()

        await self._inner.run(on_change)

    def mask_again(self) -> None:
        """Mask the listing and the status again, because the masker has learned new secrets."""
        self._set_listing(self.listing)
        self._copy_inner_state()

    def _copy_inner_state(self) -> None:
        status = self._inner.status
        self.status = replace(status, cause=self._masker.shortened(status.cause, _CAUSE_CHARS))
        if self._inner.listing is not self._unmasked_listing:
            self._unmasked_listing = self._inner.listing
            self._set_listing(self._unmasked_listing)
        if status.state != "connecting":
            self._first_attempt_ended.set()

    def _set_listing(self, listing: Listing | None) -> None:
        self.listing = None if listing is None else masked_listing(listing, self._masker)

    def refuse_foreign_secrets(self, arguments_json: bytes, scripts: list[str]) -> None:
        """Raise `CallError` if the arguments hold a secret that neither this server nor the scripts' source has.

        A script can come by such a secret by unpacking data that masking cannot see into. The call is refused, because
        masking the arguments instead could make the server write the mask over the secret.
        """
        destination = self.destination()
        settings = destination.settings.model_dump(mode="json") if destination else {}
        # A script may spell a long key as several adjacent string literals.
        joined_scripts = [_GAP_BETWEEN_LITERALS.sub("", script) for script in scripts]
        permitted = jsonio.dumps([settings, list(self.secrets()), scripts, joined_scripts])
        if self._masker.has_other_secret(arguments_json, permitted):
            raise CallError(_FOREIGN_SECRET_ERROR)

    async def request(self, call: UpstreamCall) -> Result:
        masked_tool = call.tool
        if masked_tool is READ_RESOURCE or masked_tool is LIST_RESOURCES:
            return await self._masker.result(await self._forward(call))
        if isinstance(masked_tool, Prompt):
            return await self._get_prompt(call)

        # The caller watches this object, so the real tool and arguments are swapped into it, not put in a copy.
        masked_arguments = call.arguments
        try:
            call.tool = masked_tool.original or masked_tool
            if call.has_mask:
                call.arguments = await self._unmask_choices(masked_tool, masked_arguments)
            if holds_encoded_mask(jsonio.dumps(masked_arguments)):
                raise CallError(_ENCODED_MASK_ERROR)
            result = await self._forward(call)
        finally:
            call.tool = masked_tool
            call.arguments = masked_arguments
        return await self._masker.result(result, is_repeatable=call.repeatable)

    async def _get_prompt(self, call: UpstreamCall) -> Result:
        result = await self._forward(call)
        prompt = await self._masker.prompt(jsonio.loads(result.value))
        return Result(jsonio.dumps(prompt))

    async def _unmask_choices(self, tool: Tool, arguments: Json) -> Json:
        """Put back the secrets that the tool's schema lists as choices. Raises `CallError` if a mask is left."""
        original = tool.original
        if original is None:  # The tool is from the cache, which holds no secrets.
            await self._first_attempt_ended.wait()
            original = self._find_live_original(tool.name)
        if original:
            arguments = with_real_choices(original.schemas.input, arguments, self._masker.text)
        if holds_mask(arguments):
            raise CallError(f"Not sent: it is not known which of the tool's choices {MASK} stands for.")
        return arguments

    def _find_live_original(self, name: str) -> Tool | None:
        if self.listing is None:
            return None
        return next((tool.original for tool in self.listing.tools if tool.name == name), None)

    async def _forward(self, call: UpstreamCall) -> Result:
        """Pass a request to the wrapped upstream. Its error is masked here, and its result by the caller."""
        try:
            return await self._inner.request(call)
        except CallError as error:
            message = self._masker.shortened(str(error), TOOL_ERROR_CHARS)
            body = await self._mask_error_body(error.body)
            headers = self._masker.value(error.headers)
            error_class = AccountRequired if isinstance(error, AccountRequired) else CallError
            raise error_class(message, error.outcome, status=error.status, body=body, headers=headers) from None

    async def _mask_error_body(self, body: Any) -> Any:
        if isinstance(body, str):
            if len(body) >= _MAY_BE_CUT_CHARS:  # It may end in the first part of a secret.
                body = self._masker.finished(body[:MAX_ERROR_BYTES])
        elif len(jsonio.dumps(body)) > MAX_ERROR_BYTES:
            return None
        return await self._masker.value_in_steps(body)

    def set_roots(self, roots: list[Json]) -> None:
        self._inner.set_roots(roots)

    def destination(self) -> Destination | None:
        return self._inner.destination()

    def secrets(self) -> frozenset[str]:
        return self._inner.secrets()


def masked_listing(listing: Listing, masker: Masker) -> Listing:
    """Return the listing with its secrets masked. If it holds none, return the same object."""
    if not masker.known():
        return listing
    masked = replace(
        listing,
        tools=_masked_tools(listing.tools, masker),
        prompts=_masked_prompts(listing.prompts, masker),
        instructions=masker.text(listing.instructions),
    )
    return listing if masked == listing else masked


def has_masked_tool_name(listing: Listing) -> bool:
    """Whether masking has changed the name of any tool in this masked listing."""
    return any(tool.original and tool.original.name != tool.name for tool in listing.tools)


def _masked_tools(tools: tuple[Tool, ...], masker: Masker) -> tuple[Tool, ...]:
    by_name: dict[str, Tool] = {}
    for tool in tools:
        masked = _masked_tool(tool, masker)
        if masker.parent and masked.name != tool.name and masker.parent.text(tool.name) != masked.name:
            # By storing a tool's name as their secret, a caller could otherwise keep that name out of the audit log.
            logger.warning("The tool %r is left out, as its name holds a caller's secret", masked.name)
        elif masked.name in by_name:
            logger.warning("Two tools are named %r once secrets are masked; keeping the first", masked.name)
        else:
            by_name[masked.name] = masked
    return tuple(by_name.values())


def _masked_prompts(prompts: tuple[Json, ...], masker: Masker) -> tuple[Json, ...]:
    kept = []
    for prompt in prompts:
        masked = masker.value(prompt)
        if MASK in masked.get("name", MASK):  # Policy could not recognise such a prompt by its name.
            logger.warning("The prompt %r is left out, as its name holds a secret", masked.get("name"))
        else:
            kept.append(masked)
    return tuple(kept)


def _masked_tool(tool: Tool, masker: Masker) -> Tool:
    definition = masker.value(tool.definition)
    # All of an MCP tool is made from its definition, so if that holds no secret, nothing else does.
    if definition is not None and definition is tool.definition:
        return tool

    def load_schemas() -> Schemas:
        return Schemas(masker.value(tool.schemas.input), masker.value(tool.schemas.output))

    return replace(
        tool,
        name=masker.text(tool.name),
        description=masker.text(tool.description),
        load_schemas=load_schemas,
        parameter_text=masker.text(tool.parameter_text),
        definition=definition,
        original=tool.original or tool,
    )
