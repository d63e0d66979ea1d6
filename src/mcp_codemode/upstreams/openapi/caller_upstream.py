"""One caller's upstream for an HTTP API. The spec is loaded once, and all callers' upstreams use that copy."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import anyio

from mcp_codemode.common.errors import CallError, UpstreamError
from mcp_codemode.common.models import Json, Listing, Result, Status, UpstreamCall
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.models import OpenApiServer
from mcp_codemode.upstreams.identity import Destination
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.openapi.api import Api
from mcp_codemode.upstreams.openapi.auth import ApiSecrets
from mcp_codemode.upstreams.openapi.client import ApiClient
from mcp_codemode.upstreams.openapi.upstream import answer_without_operation

if TYPE_CHECKING:
    from mcp_codemode.upstreams.login import Login


class CallerApiUpstream:
    """Has a caller's own connections and credentials. It lists nothing, since the tools are everyone's."""

    listing: Listing | None = None

    def __init__(
        self, name: str, server: OpenApiServer, loaded: Sequence[Api], masker: Masker, login_storage: LoginStorage
    ) -> None:
        """`loaded` is the list that the upstream which loads the spec adds to."""
        self.name = name
        self.status = Status("failed", server.problem) if server.problem else Status("ready")
        self._server = server
        self._loaded = loaded
        self._login_storage = login_storage
        self._client = ApiClient(server.ca_file)
        self._secrets = ApiSecrets(server, masker)
        self._own_apis: dict[Api, Api] = {}

    async def run(self, changed: Callable[[], None]) -> None:
        try:
            changed()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.close()

    async def request(self, call: UpstreamCall) -> Result:
        for api in self._loaded:
            if api.offers(call.tool):
                return await self._own_copy_of(api).call(call)
        return answer_without_operation(self.name, call)

    def set_roots(self, roots: list[Json]) -> None:
        """An API has no use for roots."""

    def destination(self) -> Destination | None:
        if not self._loaded:
            return None
        return Destination(self._server, self._loaded[-1].base_url, self._login_storage.login_id)

    def secrets(self) -> frozenset[str]:
        return self._secrets.values

    def _own_copy_of(self, api: Api) -> Api:
        if self._server.problem:
            raise CallError(f"{self.name} is unavailable: {self._server.problem}")
        if api not in self._own_apis:
            try:
                self._own_apis[api] = api.for_account(self._server, self._client, self._secrets, self._login_storage)
            except UpstreamError as error:
                raise CallError(f"{self.name} is unavailable: {error}") from None
        return self._own_apis[api]


def login_of(name: str, server: OpenApiServer, loaded: Sequence[Api], storage: LoginStorage) -> "Login":
    """Return a caller's login to an API that has an `oauth` block. Raises `UpstreamError`."""
    if not loaded:
        raise UpstreamError(f"{name} has no login yet, because its spec has not been loaded.")
    login = loaded[-1].for_account(server, ApiClient(server.ca_file), ApiSecrets(server), storage).login
    assert login
    return login
