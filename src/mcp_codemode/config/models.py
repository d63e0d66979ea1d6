"""The config as the rest of the gateway sees it: one dialect, variables expanded, paths absolute.

Field names are part of stored digests, so renaming one voids saved approvals. Class docstrings appear in
docs/config.schema.json.
"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from mcp_codemode.common.startup_inputs import StartupInputs

if TYPE_CHECKING:
    from mcp_codemode.config.deferred import DeferredServer
else:
    DeferredServer = Any

DEFAULT_JOB_SECONDS = 3600
DEFAULT_CALLBACK_PORT = 3118
EVERYONE = "*"


class Model(BaseModel):
    """The base of every config model: frozen, strict about unknown keys, and spelt in camelCase in files."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, populate_by_name=True, allow_inf_nan=False
    )


class OAuth(Model):
    """An OAuth client that is registered with a server already."""

    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    scopes: tuple[str, ...] = ()
    callback_port: int | None = Field(default=None, ge=1, le=65535)
    redirect_uri: str | None = None

    @property
    def redirect(self) -> str | None:
        """The redirect URI to log in with. None leaves it to the SDK, which registers one on any free port."""
        if self.redirect_uri:
            return self.redirect_uri
        if not self.client_id and not self.callback_port:
            return None
        return f"http://localhost:{self.callback_port or DEFAULT_CALLBACK_PORT}/callback"


class Server(Model):
    """The settings that every kind of upstream has."""

    call_seconds: float | None = Field(default=None, gt=0)
    max_concurrency: int = Field(default=32, ge=1)
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    headers: dict[str, str] = Field(default={}, repr=False)
    oauth: OAuth | None = None
    ca_file: Path | None = None
    secrets: tuple[str, ...] = ()
    """More variables and headers to mask, by name."""
    problem: str | None = None
    """Why this server alone cannot start, such as an unset variable."""

    # Fields with `exclude` stay out of the stored digests, which were defined without them.
    shared: bool = Field(default=False, exclude=True)
    lazy: bool = Field(default=False, exclude=True)
    idle_seconds: float | None = Field(default=None, gt=0, exclude=True)
    caller_secrets: tuple[str, ...] = Field(default=(), exclude=True)
    """The names in its `${caller:NAME}` references, which stay in the other fields until a caller fills them in."""

    @property
    def has_authorization_header(self) -> bool:
        return any(name.lower() == "authorization" for name in self.headers)


class McpServer(Server):
    """An MCP server: a command to start, or a URL."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default={}, repr=False)
    inherit_env: bool = False
    inherited: dict[str, str] = Field(default={}, repr=False)
    """The variables that `inherit_env` gives the server. `env` wins over them."""
    cwd: Path | None = None
    url: str | None = None
    transport: Literal["stdio", "http", "sse"] = "stdio"
    """For a URL, the transport to try first."""
    caller_dir: Path | None = Field(default=None, exclude=True)
    """The folder that `${callerDir}` stands for, if the entry uses that."""
    private_home: Path | None = Field(default=None, exclude=True)
    """For a caller's own process, the folder that takes the place of the home folder."""


class BasicAuth(Model):
    """A username and a password for HTTP Basic authentication."""

    username: str
    password: str


class ClientCredentials(Model):
    """A client for OAuth's client credentials flow."""

    client_id: str
    client_secret: str
    scopes: tuple[str, ...] = ()


class OpenApiServer(Server):
    """An HTTP API that an OpenAPI document describes."""

    spec: str
    """An http(s) URL or an absolute path."""
    base_url: str | None = None
    allow_origins: tuple[str, ...] = ()
    auth: dict[str, str | BasicAuth | ClientCredentials] = Field(default={}, repr=False)


class Limits(Model):
    """The limits on one script."""

    run_seconds: float = Field(default=55, gt=0)
    job_seconds: float | None = Field(default=None, gt=0)
    memory_mb: int = Field(default=512, ge=64, le=4096)
    max_calls: int = Field(default=5000, ge=0)
    output_chars: int = Field(default=20000, ge=500)
    approval_seconds: float = Field(default=300, gt=0)

    @property
    def has_background(self) -> bool:
        return self.job_seconds is not None and self.job_seconds > self.run_seconds

    def for_commands(self) -> "Limits":
        """Return the limits for `serve` and `run`, which allow background jobs unless the user has set a time limit."""
        if self.model_fields_set & {"run_seconds", "job_seconds"}:
            return self
        return self.model_copy(update={"job_seconds": DEFAULT_JOB_SECONDS})


class Search(Model):
    """The settings of tool search."""

    backend: Literal["auto", "keyword", "onnx", "sentence-transformers"] = "auto"
    model: str | None = None


class Policy(Model):
    """The rules for which tools a script may call, and which calls need approval."""

    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    second_person: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    read_only: bool = False
    destructive: Literal["ask", "run", "deny"] = "ask"
    approvals: Literal["host", "page", "auto"] = "auto"


class Records(Model):
    """The limits on the age and total size of run records."""

    days: float = Field(default=7, ge=0)
    max_mb: float = Field(default=200, gt=0)

    @property
    def kept_seconds(self) -> float:
        """How long a record is kept. With `days` at 0, records stay off the disk and are kept in memory for a day."""
        days = self.days if self.days > 0 else 1
        return days * 86400


class Files(Model):
    """The settings for files that scripts attach."""

    output: Path | None = None


class SandboxSettings(Model):
    """The settings of the sandbox that scripts run in."""

    packages: tuple[Path, ...] = ()


class Caller(Model):
    """A client of `serve --http` that has a token in the config."""

    token: str = Field(min_length=1, repr=False)
    policy: Policy | None = None
    groups: tuple[str, ...] = ()
    secrets: dict[str, str] = Field(default={}, repr=False)


class Oidc(Model):
    """The OpenID Connect issuer that people sign in with."""

    issuer: str
    audience: str | tuple[str, ...] = ()
    groups_claim: str = "groups"
    scopes: tuple[str, ...] = ()
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)


class Group(Model):
    """The policy and the roles of a group's members."""

    policy: Policy = Policy()
    approver: bool = False
    admin: bool = False


class Http(Model):
    """The settings of `serve --http`."""

    callers: dict[str, Caller] = {}
    public_url: str | None = None
    oidc: Oidc | None = None
    groups: dict[str, Group] = {}
    encryption_key: str | None = Field(default=None, repr=False)
    notify_url: str | None = Field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_runs: int = Field(default=8, ge=1)
    max_queued: int = Field(default=32, ge=0)
    max_workers: int = Field(default=32, ge=2)

    @property
    def has_callers(self) -> bool:
        """Whether clients are told apart, by their own tokens or by signing in."""
        return bool(self.callers) or self.oidc is not None

    def groups_named(self, names: Collection[str]) -> list[Group]:
        """Return the groups of a caller who is a member of these. Everyone is a member of "*"."""
        return [group for name, group in self.groups.items() if name in names or name == EVERYONE]


class Settings(Model):
    """The gateway's own settings."""

    version: Literal[1] = 1
    description_chars: int = Field(default=2000, ge=1000)
    direct: tuple[str, ...] = ()
    limits: Limits = Limits()
    search: Search = Search()
    policy: Policy = Policy()
    records: Records = Records()
    files: Files = Files()
    sandbox: SandboxSettings = SandboxSettings()
    saved: Path | None = None
    audit_log: Path | None = None
    http: Http = Http()
    store: str | None = None


class Config(Model):
    """A whole config: the servers, the settings, and what was learned while loading them."""

    mcp_servers: dict[str, McpServer] = {}
    openapi: dict[str, OpenApiServer] = {}
    codemode: Settings = Settings()
    path: Path | None = None
    """The file that the config was read from."""
    secrets: frozenset[str] = Field(default=frozenset(), repr=False)
    """Every value in the config that must be masked."""
    deferred: dict[str, DeferredServer] = Field(default={}, repr=False, exclude=True)
    """By name, the servers that have secrets still to fetch."""
    disabled: tuple[str, ...] = ()
    """The names of the MCP servers that are turned off."""
    warnings: tuple[str, ...] = ()
    """The warnings that `doctor` shows."""
    mistakes: dict[str, str] = Field(default={}, repr=False, exclude=True)
    """The errors that did not stop the config from loading. Each message maps to itself with its file and line."""
    digest: str = Field(default="", repr=False, exclude=True)
    """A digest of the file's content when it was read, for `ConfigChangeDetector`."""
    inputs: StartupInputs | None = Field(default=None, repr=False, exclude=True)
    """The files and variables that the config was built from. None if a setting came from a command or the keychain."""
    is_for_http: bool = Field(default=False, exclude=True)
    """Whether the config was loaded to be served over HTTP. Otherwise `codemode.http` has no effect."""

    @property
    def serves_callers(self) -> bool:
        """Whether the servers are used by named callers, and not by the user who runs the gateway."""
        return self.is_for_http and self.codemode.http.has_callers

    @property
    def servers(self) -> dict[str, McpServer | OpenApiServer]:
        return {**self.mcp_servers, **self.openapi}
