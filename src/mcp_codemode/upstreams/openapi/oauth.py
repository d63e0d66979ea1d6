"""The OAuth login for an API, whose spec names the endpoints of its authorization code flow."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    PendingAuthorization,
    ServerSettings,
    StepContext,
    Tokens,
)

from mcp_codemode.common.errors import AccountRequired, UpstreamError
from mcp_codemode.common.models import Json
from mcp_codemode.config.models import OpenApiServer
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.login import Login
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.oauth_steps import LoginSteps
from mcp_codemode.upstreams.openapi.spec import Spec, list_at, object_at, text_at
from mcp_codemode.upstreams.openapi.urls import BaseUrls, origin


class ApiLogin(Login):
    """The login to one API, by the first security scheme in its spec that has an authorization code flow."""

    def __init__(
        self,
        key: UpstreamKey,
        server: OpenApiServer,
        config_path: Path | None,
        spec: Spec,
        base_urls: BaseUrls,
        operations: Iterable[Json],
        storage: LoginStorage | None,
    ) -> None:
        """Raises `UpstreamError` if the spec has no flow to log in with."""
        super().__init__(key, base_urls.base, server, config_path, storage)
        self._steps = _StepsWithoutIssuer()
        self.scheme, flow = _find_code_flow(spec)
        token_url = base_urls.oauth_url(text_at(flow, "tokenUrl"))
        issuer = origin(token_url)
        if issuer is None:
            raise UpstreamError(f"oauth: the tokenUrl of the spec's scheme {self.scheme!r} is not an http(s) URL")
        self._metadata = AuthorizationServerMetadata(
            issuer=issuer,
            token_endpoint=token_url,
            authorization_endpoint=base_urls.oauth_url(text_at(flow, "authorizationUrl")),
            scopes_supported=tuple(object_at(flow, "scopes")),
        )
        self._required_scopes = _find_required_scopes(self.scheme, [spec.root, *operations])

    async def header(self, rejected: str | None = None) -> str:
        """Return a value for the Authorization header other than `rejected`. Raises `CallError` without a login."""
        rejected_token = rejected.removeprefix("Bearer ") if rejected else None
        token = await self.token(rejected_token)
        if token is None:
            raise AccountRequired(f"{self._name} needs a login: {self.storage.advice}", status=401)
        return f"Bearer {token}"

    def _settings(self) -> ServerSettings:
        settings = self._with_configured_client(super()._settings(), self._metadata.issuer)
        assert settings.client
        return replace(
            settings,
            client=settings.client.model_copy(update={"metadata": self._metadata}),
            scopes=self._oauth.scopes or self._required_scopes,
            # MCP asks for a `resource`. Ordinary authorization servers do not, and some refuse one.
            authorization_params={"resource": None},
            token_params={"resource": None},
        )

    async def _prepare(self) -> None:
        if not self._oauth.client_id:
            raise UpstreamError(self._how_to_register(self._metadata.issuer))


class _StepsWithoutIssuer(LoginSteps):
    """Ignores the `iss` of a callback. A spec names endpoints but no issuer, so there is nothing to compare it with."""

    async def finish_authorization(
        self, ctx: StepContext, pending: PendingAuthorization, callback_url: str, /, **params: str | None
    ) -> Tokens:
        callback_url = str(httpx2.URL(callback_url).copy_remove_param("iss"))
        return await super().finish_authorization(ctx, pending, callback_url, **params)


def _find_code_flow(spec: Spec) -> tuple[str, Json]:
    """Return the name of the first scheme that has an authorization code flow, and that flow."""
    for name, declared in spec.security_schemes().items():
        scheme = spec.follow(declared) or {}
        # Swagger writes a scheme's one flow in the scheme itself.
        flow = object_at(object_at(scheme, "flows"), "authorizationCode") or scheme
        if text_at(flow, "authorizationUrl") and text_at(flow, "tokenUrl"):
            return name, flow
    raise UpstreamError('the spec has no OAuth scheme with an authorization code flow. Put a token under "auth"')


def _find_required_scopes(scheme: str, owners: list[Json]) -> list[str]:
    """Return the scopes of one scheme that the `security` of any of these objects asks for."""
    scopes: set[str] = set()
    for owner in owners:
        for requirement in list_at(owner, "security"):
            for entry in list_at(requirement, scheme):
                scopes.update(str(entry).split())
    return sorted(scopes)
