"""A loaded spec, as tools that can be called. An operation is read in full only when it is first used."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcp_codemode.common.errors import AccountRequired, CallError
from mcp_codemode.common.models import Json, Listing, Result, Schemas, Tool, UpstreamCall
from mcp_codemode.common.secrets import MASK, Masker
from mcp_codemode.config.models import OpenApiServer
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.openapi.auth import ApiAuth, ApiSecrets, Credential
from mcp_codemode.upstreams.openapi.client import ApiClient, HttpRequest, HttpResponse
from mcp_codemode.upstreams.openapi.next_page import request_for_next_page
from mcp_codemode.upstreams.openapi.operations import (
    Operation,
    find_distinctive_descriptions,
    find_operations,
    select_operations,
)
from mcp_codemode.upstreams.openapi.plans import RequestPlan, make_plan
from mcp_codemode.upstreams.openapi.redirect_results import check_redirected_result
from mcp_codemode.upstreams.openapi.request import add_credentials, build_request, find_unwritable_values
from mcp_codemode.upstreams.openapi.response import to_error, to_result
from mcp_codemode.upstreams.openapi.schemas import SchemaConverter
from mcp_codemode.upstreams.openapi.spec import Spec, UnusableOperation
from mcp_codemode.upstreams.openapi.successes import output_schema
from mcp_codemode.upstreams.openapi.urls import BaseUrls

if TYPE_CHECKING:
    from mcp_codemode.upstreams.openapi.oauth import ApiLogin

_READ_ONLY_METHODS = ("GET", "HEAD", "QUERY")


class _OfferedOperation(NamedTuple):
    """An operation that is offered as a tool, and the base URL that its requests go to."""

    operation: Operation
    base_url: str


class Api:
    """The tools of one version of a spec, with the config's filters and credentials applied."""

    def __init__(
        self,
        key: UpstreamKey,
        document: Json,
        server: OpenApiServer,
        client: ApiClient,
        secrets: ApiSecrets,
        config_path: Path | None,
        login_storage: LoginStorage | None = None,
    ) -> None:
        """Raises `UpstreamError` if the spec and the config cannot be used together."""
        self.warnings: list[str] = []
        """What is wrong with the spec, for the log."""
        self._spec = Spec(document)
        self._key = key
        self._config_path = config_path
        self._converter = SchemaConverter(self._spec)
        self._operations: dict[str, _OfferedOperation] = {}
        self._plans: dict[str, RequestPlan] = {}

        self._base_urls = BaseUrls(self._spec, server)
        self.base_url = self._base_urls.base
        operations = find_operations(self._spec, self.warnings.append)
        selected = select_operations(operations, server, key.server)
        self._all_nodes = [operation.node for operation in operations]
        self._selected_nodes = [operation.node for operation in selected]
        self._use_account(server, client, secrets, login_storage)

        tools = self._offer(selected, self._base_urls, find_distinctive_descriptions(operations))
        self.listing = Listing(tuple(tools))
        self._tools = frozenset(tools)

    def for_account(
        self, server: OpenApiServer, client: ApiClient, secrets: ApiSecrets, login_storage: LoginStorage
    ) -> "Api":
        """Return an API that shares this one's spec and tools, and none of its credentials. Raises `UpstreamError`."""
        api = copy.copy(self)
        api._use_account(server, client, secrets, login_storage)
        return api

    def _use_account(
        self, server: OpenApiServer, client: ApiClient, secrets: ApiSecrets, login_storage: LoginStorage | None
    ) -> None:
        self._client = client
        self._secrets = secrets
        self.login: ApiLogin | None = None
        if server.oauth:
            from mcp_codemode.upstreams.openapi import oauth  # It imports the MCP SDK, which takes a second.

            self.login = oauth.ApiLogin(
                self._key, server, self._config_path, self._spec, self._base_urls, self._selected_nodes, login_storage
            )
        self._auth = ApiAuth(self._spec, server, self._base_urls, client, secrets, self.login, self._all_nodes)

    def offers(self, tool: Tool) -> bool:
        """Whether this very tool, and not just one of the same name, was made from this spec."""
        return tool in self._tools

    def use_listing_of(self, masked: "Api", masker: Masker) -> None:
        """List the tools that were made from a masked copy of the spec, each with the real tool as its original.

        Masking the real tools afterwards would not do, because their names and texts are cut and reworded on the way.
        """
        masked_by_route = {masked._route_of(tool): tool for tool in masked.listing.tools}
        tools = []
        for tool in self.listing.tools:
            masked_tool = masked_by_route.pop(masker.text(self._route_of(tool)), None)
            if masked_tool:
                tools.append(replace(masked_tool, original=tool))
        self.listing = Listing(tuple(tools))
        self.warnings = masked.warnings

    async def call(self, call: UpstreamCall) -> Result:
        plan = self._plan(call.tool.name)
        if MASK in plan.base_url + plan.operation.path:
            raise CallError("Not sent: its address holds a secret, which the cached spec lacks. Try again later.")
        request = build_request(plan, call.arguments, self._auth)
        if call.link:
            request = request_for_next_page(request, call.link, plan.base_url)
        if call.trace and call.trace.keys().isdisjoint(request.headers):  # An argument or the config may set its own.
            request = replace(request, headers=request.headers | call.trace)

        masker = self._secrets.masker
        try:
            response = await self._send(request, self._auth.for_operation(plan.operation.node), call)
        except CallError as error:
            error_class = AccountRequired if isinstance(error, AccountRequired) else CallError
            raise error_class(masker.text(str(error)), error.outcome, status=error.status) from None
        if response.status >= 300 and response.status != 304:
            raise to_error(response, masker)
        check_redirected_result(response, plan, masker)
        return to_result(response, plan.result_kind, masker, raw=call.raw)

    async def _send(self, request: HttpRequest, credentials: list[Credential], call: UpstreamCall) -> HttpResponse:
        """Send a request with its credentials, and once more with a new token if an OAuth token is refused."""
        first_attempt = await self._add_credentials(request, credentials)
        call.recheck_policy()
        response = await self._client.send(first_attempt, call)
        if response.status != 401 or response.may_have_acted:
            return response
        if all(isinstance(credential.value, str) for credential in credentials):
            return response

        call.sent = False  # A 401 says that the request was not applied, so even a write may be sent again.
        second_attempt = await self._add_credentials(request, credentials, rejected=first_attempt)
        return await self._client.send(second_attempt, call)

    async def _add_credentials(
        self, request: HttpRequest, credentials: list[Credential], rejected: HttpRequest | None = None
    ) -> HttpRequest:
        request = await add_credentials(request, credentials, rejected)
        if self.login and not self.login.secrets <= self._secrets.values:  # The login has refreshed its token.
            self._secrets.add(self.login.secrets)
        return request

    def _offer(self, operations: list[Operation], base_urls: BaseUrls, distinctive: set[str]) -> list[Tool]:
        """Make a tool of each operation that can be used, and a warning of each that cannot."""
        tools = []
        for operation in operations:
            try:
                base_url = base_urls.for_operation(operation.own_servers)
                tools.append(self._make_tool(operation, distinctive))
                self._operations[operation.name] = _OfferedOperation(operation, base_url)
            except UnusableOperation as error:
                self.warnings.append(f"{operation.name} ({operation.route}) is skipped: {error}")
        return tools

    def _make_tool(self, operation: Operation, distinctive_descriptions: set[str]) -> Tool:
        read_only = operation.method in _READ_ONLY_METHODS
        return Tool(
            operation.name,
            operation.description,
            partial(self._load_schemas, operation.name),
            operation.search_text(self._spec, distinctive_descriptions),
            read_only=read_only,
            idempotent=read_only or operation.method == "PUT",
            destructive=operation.method == "DELETE",
            uploads_body=partial(self._uploads_body, operation.name),
            unwritable_values=partial(self._unwritable_values, operation.name),
        )

    def _route_of(self, tool: Tool) -> str:
        return self._operations[tool.name].operation.route

    def _plan(self, name: str) -> RequestPlan:
        if name not in self._plans:
            operation, base_url = self._operations[name]
            self._plans[name] = make_plan(operation, base_url, self._spec, self._converter, self._auth.reserved)
        return self._plans[name]

    def _load_schemas(self, name: str) -> Schemas:
        plan = self._plan(name)
        return Schemas(plan.input_schema, output_schema(plan.successes, self._converter))

    def _uploads_body(self, name: str, arguments: Json) -> bool:
        body = self._plan(name).body
        return body is not None and body.type_for(arguments).carries_bytes

    def _unwritable_values(self, name: str, arguments: Json) -> list[str]:
        return find_unwritable_values(self._plan(name), arguments, self._auth)
