"""The `doctor` command: check the upstreams, the sandbox, the store and the config, and report on them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from codemode_sandbox import Clock, HostReply, Job
from codemode_sandbox.contents import is_readable_folder, packages_in
from mcp_codemode.cli import health
from mcp_codemode.cli.lifetime import CONNECT_SECONDS, open_runtime, run_until_signalled
from mcp_codemode.common import files, jsonio
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import ConfigError, StoreError
from mcp_codemode.config.models import Config
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.store.base import StoreHealth

BYTES_PER_TOKEN = 4
"""This is rough, so the report labels its token counts as estimates."""
IMPORT_SECONDS = 30


@dataclass(frozen=True)
class _ContextSize:
    """The size of the tool definitions that a model would be sent."""

    bytes_without_gateway: int
    bytes_with_gateway: int


@dataclass(frozen=True)
class _DoctorReport:
    """The findings. The fields, with `ok`, are the keys that `--json` prints."""

    config: str
    upstreams: list[health.ServerHealth]
    sandbox: health.SandboxHealth
    store: StoreHealth
    search: str
    context: _ContextSize
    destructive: list[str]
    warnings: list[str]
    packages: dict[str, str]
    """Why each of the user's packages cannot load. The text is empty for one that can."""

    @property
    def ok(self) -> bool:
        if not self.store.ok or any(self.packages.values()):
            return False
        return health.is_healthy(self.upstreams, self.sandbox)


def doctor(config: Path | None, *, as_json: bool) -> int:
    async def work() -> int:
        async with open_runtime(config, for_http=True) as runtime:
            report = await _examine(runtime)
        if as_json:
            print(json.dumps(asdict(report) | {"ok": report.ok}, indent=2))
        else:
            _print_report(report, runtime.config)
        return 0 if report.ok else 1

    return run_until_signalled(work())


async def _examine(runtime: GatewayRuntime) -> _DoctorReport:
    await runtime.upstreams.connected(runtime.upstreams.names, CONNECT_SECONDS / 2)
    servers = health.check_servers(runtime)
    sandbox = await health.check_sandbox(runtime)
    store = await _check_store(runtime)
    return _DoctorReport(
        config=str(runtime.config.path),
        upstreams=servers,
        sandbox=sandbox,
        store=store,
        search=runtime.index.status,
        context=await _context_size(runtime),
        destructive=health.destructive_tools(runtime),
        warnings=[
            *runtime.config.warnings,
            *runtime.saved.upstream.problems.values(),
            *_exposed_folder_warnings(runtime.config),
            *store.warnings,
        ],
        packages=await _check_packages(runtime) if sandbox.ok else {},
    )


async def _context_size(runtime: GatewayRuntime) -> _ContextSize:
    caller = runtime.caller()
    execute_code = await runtime.tool_definition(caller)
    with_gateway = len(jsonio.dumps([execute_code.name, execute_code.description, execute_code.input_schema]))
    without_gateway = 0
    for tool in caller.policy.view(runtime.catalog.current):
        schema = tool.tool.schemas.input
        if not tool.tool.definition:
            # An API's shared components are left out, which can only understate what it would cost.
            schema = {key: part for key, part in schema.items() if key != "$defs"}
        without_gateway += len(jsonio.dumps([tool.tool.name, tool.tool.description, schema]))
    return _ContextSize(without_gateway, with_gateway)


async def _check_store(runtime: GatewayRuntime) -> StoreHealth:
    try:
        store = await runtime.history.lineages.store.health()
        if store.ok:
            await runtime.history.check()
    except ConfigError as error:
        return StoreHealth(False, runtime.masker.text(str(error)).removeprefix("codemode.store: "))
    except StoreError as error:
        cause = runtime.masker.text(str(error))
        return StoreHealth(False, f"it cannot be used, so no run can be recalled or resumed: {cause}")
    return store


def _exposed_folder_warnings(config: Config) -> list[str]:
    """A script that can edit the gateway's own files through an upstream could change what runs next time."""
    warnings = []
    for name, server in config.mcp_servers.items():
        for argument in dict.fromkeys((*server.args, *server.env.values())):
            path_text = argument.rpartition("=")[2]  # The argument may be `--root=PATH`.
            if not path_text:
                continue
            try:
                folder = Path(server.cwd or "", Path(path_text).expanduser()).resolve()
                exposed = _own_files_in(folder, config) if folder.is_dir() else []
            except (OSError, ValueError, RuntimeError):  # The argument is no usable path.
                continue
            if exposed:
                warnings.append(
                    f"{name} is given {folder}, which holds the gateway's {' and '.join(exposed)}. A script could read "
                    "or change that through it. Give it a narrower folder."
                )
    for folder in config.codemode.sandbox.packages:
        exposed = _own_files_in(folder.resolve(), config)
        if exposed:
            warnings.append(
                f"sandbox.packages has {folder}, which holds the gateway's {' and '.join(exposed)}. A script can read "
                "all of it. Give the packages a folder of their own."
            )
    return warnings


def _own_files_in(folder: Path, config: Config) -> list[str]:
    """Return which of the gateway's config, cache and state are inside a resolved folder."""
    own_paths = {"config": config.path, "cache": files.cache_dir(), "state": files.state_dir()}
    return [label for label, path in own_paths.items() if path and path.resolve().is_relative_to(folder)]


async def _check_packages(runtime: GatewayRuntime) -> dict[str, str]:
    """Import each of the user's packages in the sandbox. A folder that cannot be read counts as a broken package."""
    folders = runtime.config.codemode.sandbox.packages
    problems = {}
    for folder in folders:
        if not is_readable_folder(folder):
            problems[str(folder)] = "it is not a folder that can be read"
    for name in sorted(packages_in(folders)):
        outcome = await runtime.sandbox.run(Job(f"import {name}", _refuse_call, Clock(IMPORT_SECONDS)))
        problems[name] = clip(runtime.masker.text(outcome.failure.message), 300) if outcome.failure else ""
    return problems


def _refuse_call(*_: object) -> HostReply:
    return HostReply(b'{"message": "No tool is called while packages are checked."}', error=True)


def _print_report(report: _DoctorReport, config: Config) -> None:
    print(f"Config: {report.config}\n")
    _print_servers(report.upstreams)
    print(f"\nSandbox: {report.sandbox.detail}\nStore: {report.store.detail}\nSearch: {report.search}")
    _print_packages(report.packages)
    tokens_without = report.context.bytes_without_gateway // BYTES_PER_TOKEN
    tokens_with = report.context.bytes_with_gateway // BYTES_PER_TOKEN
    print(f"Context for tool definitions: about {tokens_without:,} tokens without the gateway, {tokens_with:,} with it")
    health.print_destructive_tools(report.destructive, config)
    for warning in report.warnings:
        print(f"Warning: {warning}")


def _print_servers(servers: list[health.ServerHealth]) -> None:
    table = Table("Upstream", "State", "Tools", "Connected in", box=None, pad_edge=False)
    for server in servers:
        seconds = "" if server.connect_seconds is None else f"{server.connect_seconds:.1f}s"
        table.add_row(server.name, server.state, str(server.tools), seconds)
    Console(markup=False, emoji=False, color_system=None, width=200).print(table)
    for server in servers:
        if server.cause:
            print(f"\n{server.name}: {server.cause}")


def _print_packages(problems: dict[str, str]) -> None:
    working = [name for name, problem in problems.items() if not problem]
    if working:
        print(f"Packages: {', '.join(working)}")
    for name, problem in problems.items():
        if problem:
            print(f"Package {name} cannot load: {problem}")
    if any(problems.values()):
        print("  A package must be pure Python for 3.14, with all that it imports in `sandbox.packages` too.")
