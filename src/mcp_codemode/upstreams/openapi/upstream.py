"""An HTTP API as an upstream. Its spec is loaded in the background, and a remote one is retried until that works."""

import asyncio
import logging
import operator
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_codemode.common.errors import CallError, UpstreamError
from mcp_codemode.common.models import Fault, Json, Listing, Prompt, Result, Status, UpstreamCall
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.caller_references import without_placeholders
from mcp_codemode.config.models import OpenApiServer
from mcp_codemode.upstreams.base import LIST_RESOURCES, READ_RESOURCE, UpstreamKey
from mcp_codemode.upstreams.identity import Destination
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.masked import has_masked_tool_name
from mcp_codemode.upstreams.openapi.api import Api
from mcp_codemode.upstreams.openapi.auth import ApiSecrets
from mcp_codemode.upstreams.openapi.client import ApiClient
from mcp_codemode.upstreams.openapi.source import SpecSource, SpecUnavailable, in_thread

if TYPE_CHECKING:
    from mcp_codemode.upstreams.login import Login

logger = logging.getLogger(__name__)

_CACHE_AFTER_SECONDS = 0.5
"""A remote spec's cached copy may be out of date, so it is used only if the spec takes longer than this to arrive."""
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_IF_UNAVAILABLE_SECONDS = 30
_LONGEST_PAUSE_IF_INVALID_SECONDS = 300
"""A spec that is wrong, and not just unavailable, is seldom fixed soon, and may be large."""


class OpenApiUpstream:
    """Loads one API's spec, and passes each call to the `Api` that was made from it."""

    def __init__(
        self,
        key: UpstreamKey,
        server: OpenApiServer,
        config_path: Path | None = None,
        masker: Masker | None = None,
        login_storage: LoginStorage | None = None,
        apis: list[Api] | None = None,
    ) -> None:
        """`apis` is the list to add the loaded APIs to, so that callers' upstreams can use them too."""
        self.name = key.server
        self.status = Status("failed", server.problem) if server.problem else Status()
        self.listing: Listing | None = None
        self._key = key
        self._server = server
        self._config_path = config_path
        self._masker = masker or Masker()
        self._client = ApiClient(server.ca_file)
        self._secrets = ApiSecrets(server, self._masker)
        self._login_storage = login_storage
        self._source = SpecSource(key.server, without_placeholders(server), self._client)
        self._apis = [] if apis is None else apis
        """The cached spec's API, then the live spec's. A run that began with the first keeps calling its tools."""
        self._cached_document: Json | None = None
        """The cached spec while it is in use, so that a live spec that is equal need not be built again."""
        self._changed: Callable[[], None] = lambda: None

    async def run(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        try:
            if self._server.problem:
                changed()
            else:
                await self._load_with_retries()
                await self._wait_for_login()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.close()

    async def request(self, call: UpstreamCall) -> Result:
        for api in self._apis:
            if api.offers(call.tool):
                return await api.call(call)
        return answer_without_operation(self.name, call)

    def set_roots(self, roots: list[Json]) -> None:
        """An API has no use for roots."""

    def destination(self) -> Destination | None:
        if not self._apis:
            return None
        api = self._apis[-1]
        login_id = api.login.storage.login_id if api.login else None
        return Destination(self._server, api.base_url, login_id)

    def secrets(self) -> frozenset[str]:
        return self._secrets.values

    def _set_status(self, status: Status) -> None:
        self.status = status
        self._changed()

    async def _load_with_retries(self) -> None:
        """Load the spec. A remote one is retried until it loads, and a local one is tried only once."""
        failure = await self._try_to_load(may_use_cache=self._source.is_remote)
        pause = _FIRST_PAUSE_SECONDS
        while failure:
            cause = str(failure)
            fault: Fault = "server"
            if self._apis:
                cause += "; its last good copy is in use"
                fault = "none"
            self._set_status(Status("failed", self._secrets.masker.text(cause), fault=fault))
            if not self._source.is_remote:
                return

            await anyio.sleep(pause)
            if isinstance(failure, SpecUnavailable):
                pause = min(pause * 2, _LONGEST_PAUSE_IF_UNAVAILABLE_SECONDS)
            else:
                pause = min(pause * 2, _LONGEST_PAUSE_IF_INVALID_SECONDS)
            failure = await self._try_to_load(may_use_cache=False)

    async def _try_to_load(self, *, may_use_cache: bool) -> UpstreamError | None:
        """Load the spec once. Return why that failed, or None if it worked."""
        started = time.monotonic()
        loading = asyncio.create_task(self._source.load())
        try:
            if may_use_cache:
                await self._use_cached_spec_if_slow(loading, started)
            document = await loading
            if await in_thread(operator.ne, document, self._cached_document):  # Comparing large specs takes a while.
                await self._add_api(document, is_from_cache=False)
        except Exception as error:
            if may_use_cache and not self._apis:
                await self._use_cached_spec()
            if isinstance(error, UpstreamError):
                return error
            logger.exception("%s: loading its spec failed unexpectedly", self.name)
            return UpstreamError(f"loading its spec failed unexpectedly: {error!r}")
        finally:
            loading.cancel()

        self._cached_document = None
        await self._set_ready_or_needs_login(connect_seconds=time.monotonic() - started)
        return None

    async def _use_cached_spec_if_slow(self, loading: asyncio.Task[Json], started: float) -> None:
        done, _ = await asyncio.wait([loading], timeout=_CACHE_AFTER_SECONDS)
        if done:
            return
        await self._use_cached_spec()
        if self._apis:
            self._set_status(Status("ready", connect_seconds=time.monotonic() - started))

    async def _use_cached_spec(self) -> None:
        with suppress(UpstreamError):
            document = await in_thread(self._source.load_cached)
            if document:
                await self._add_api(document, is_from_cache=True)
                self._cached_document = document

    async def _add_api(self, document: Json, *, is_from_cache: bool) -> None:
        masker = Masker(self._masker.known())  # The gateway's own masker may be used only on the event loop's thread.
        api = await in_thread(self._build_api, document, masker, is_from_cache)
        self._apis.append(api)
        self.listing = replace(api.listing, paths=tuple(sorted(self._source.paths)))

    def _build_api(self, document: Json, masker: Masker, is_from_cache: bool) -> Api:
        """Build an API, and cache a remote spec. Calls are made from the real spec, and all else from a masked copy."""
        api = Api(
            self._key, document, self._server, self._client, self._secrets, self._config_path, self._login_storage
        )
        masked_document = masker.value(document)
        holds_secrets = masked_document is not document
        if holds_secrets:
            # The filters and the login apply to the real API. This one only supplies the masked tools.
            unfiltered = self._server.model_copy(update={"include": ("*",), "exclude": (), "oauth": None})
            masked_api = Api(self._key, masked_document, unfiltered, self._client, self._secrets, None)
            api.use_listing_of(masked_api, masker)
        for warning in api.warnings:
            logger.warning("%s: %s", self.name, warning)

        if not self._source.is_remote:
            return api
        if has_masked_tool_name(api.listing):
            self._source.delete_cached()  # Without its real name, such a tool could not be judged by policy.
        elif holds_secrets or not is_from_cache:
            self._source.save_cached(masked_document)
        return api

    async def _set_ready_or_needs_login(self, connect_seconds: float | None = None) -> None:
        login = self._apis[-1].login
        if login and await _lacks_token(login):
            self._set_status(Status("needs login", f"it needs a login: {login.storage.advice}"))
        else:
            self._set_status(Status("ready", connect_seconds=connect_seconds))

    async def _wait_for_login(self) -> None:
        while self.status.state == "needs login":
            login = self._apis[-1].login
            assert login
            await login.storage.wait_for_change()
            await self._set_ready_or_needs_login()


def answer_without_operation(name: str, call: UpstreamCall) -> Result:
    """Answer a call that is to none of an API's operations. Raises `CallError`, unless it lists the resources."""
    if call.tool is LIST_RESOURCES:
        return Result(b"[]")
    if call.tool is READ_RESOURCE:
        raise CallError(f"{name} is an HTTP API, which has operations and no resources.")
    if isinstance(call.tool, Prompt):
        raise CallError(f"{name} is an HTTP API, which has no prompts.")
    raise CallError(f"Not sent: {name} has no operation {call.tool.name!r}.")


async def _lacks_token(login: "Login") -> bool:
    try:
        return await login.token() is None
    except CallError:  # The authorization server is down, which is for the calls to report.
        return False


async def load_login(key: UpstreamKey, server: OpenApiServer) -> "Login":
    """Return the login of an API that has an `oauth` block. Its spec is loaded, since that names the endpoints."""
    client = ApiClient(server.ca_file)
    try:
        document = await SpecSource(key.server, server, client).load()
        login = Api(key, document, server, client, ApiSecrets(server), None).login
    except UpstreamError as error:
        raise UpstreamError(f"{key.server}: {error}") from None
    finally:
        await client.close()
    assert login
    return login
