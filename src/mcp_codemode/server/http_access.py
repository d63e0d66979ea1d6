"""What the MCP endpoint and the team's console both use to let a request in."""

from functools import partial

from mcp_codemode.common.errors import ConfigError
from mcp_codemode.common.urls import is_loopback
from mcp_codemode.config.http_token import ensure_token, token_path
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server.http_auth import HttpAuthenticator
from mcp_codemode.server.oidc.tokens import OidcSignIn


class HttpAccess:
    """Who may use a gateway that listens on one address. It follows reloads of the config."""

    def __init__(self, runtime: GatewayRuntime, host: str, *, is_open: bool) -> None:
        """Raises `ConfigError` if that would let in more than the user can mean to."""
        _check_exposure(runtime, host, is_open=is_open)
        settings = runtime.config.codemode.http
        self._runtime = runtime
        self.own_token = None
        if not settings.has_callers and not is_open:
            self.own_token = ensure_token(token_path())
            runtime.mask_http_token()
        self.sign_in = None
        if settings.oidc and settings.public_url:
            self.sign_in = OidcSignIn(settings.oidc, settings.public_url)
            runtime.add_background_task(self.sign_in.issuer.keep_keys_fresh)
        self._new_authenticator = partial(
            HttpAuthenticator, bound_to=host, own_token=self.own_token, is_open=is_open, sign_in=self.sign_in
        )
        self._authenticator = self._new_authenticator(settings)

    @property
    def authenticator(self) -> HttpAuthenticator:
        settings = self._runtime.config.codemode.http
        if self._authenticator.settings is not settings:  # The config was reloaded.
            self._authenticator = self._new_authenticator(settings)
        return self._authenticator


def _check_exposure(runtime: GatewayRuntime, host: str, *, is_open: bool) -> None:
    has_callers = runtime.config.codemode.http.has_callers
    if is_open and has_callers:
        raise ConfigError(
            f"--open asks for no token, but {runtime.config.path} has codemode.http.callers or oidc. "
            "Drop --open, or take the callers out."
        )
    if is_open and not is_loopback(host):
        raise ConfigError(
            f"--open works on loopback only: on {host!r}, anyone who can reach it could use your tools. "
            'Drop --host, or drop --open and give each caller a token under "callers" in codemode.http.'
        )
    if not has_callers and not is_loopback(host):
        raise ConfigError(
            f"Serving on {host!r} needs named callers. Give each a token "
            f'in {runtime.config.path}: "codemode": {{"http": {{"callers": {{"NAME": {{"token": "${{TOKEN}}"}}}}}}}}'
        )
