"""The subcommands and their options. Each imports what it needs, so that `--help` stays quick."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from mcp_codemode.common.terminal import printing_only_text
from mcp_codemode.common.version import __version__
from mcp_codemode.server.startup_cache.early_responder import EarlyResponder


class _TextOnlyCommand(TyperCommand):
    """Escapes the control characters in all that a command prints. Help and usage errors keep their colours."""

    def invoke(self, ctx: Any) -> Any:
        with printing_only_text():
            return super().invoke(ctx)


class _RunTextOnlyCommand(_TextOnlyCommand):
    """Prints the object of `run --json` even for a command line that cannot be parsed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if as_json and not isinstance(error, typer.Exit):  # `--help` raises that one.
                from mcp_codemode.cli.run_report import JsonReport

                JsonReport().close()
            raise


app = typer.Typer(
    help="Put MCP servers and OpenAPI services behind one execute_code tool.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
subcommand = partial(app.command, cls=_TextOnlyCommand)

ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", help="The config file. Else MCP_CODEMODE_CONFIG, else the one in your config folder."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Host = Annotated[
    str,
    typer.Argument(
        help="claude-desktop, claude-code, cursor, vscode, codex, gemini, opencode, windsurf, zed or cline."
    ),
]
HostConfig = Annotated[Path | None, typer.Option(help="The host's file, if not its user-level one.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change and stop.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
ServerName = Annotated[str, typer.Argument(help="A remote server's name in the config.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mcp-codemode {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@subcommand()
def serve(
    context: typer.Context,
    config: ConfigPath = None,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP at /mcp, not stdio.")] = False,
    host: Annotated[
        str | None, typer.Option(help="With --http: the address to bind.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="With --http.", show_default="8000")] = None,
    is_open: Annotated[
        bool, typer.Option("--open", help="With --http, on loopback: let every local program in, with no token.")
    ] = False,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="How to write the log on stderr.")] = "text",
) -> None:
    """Run the gateway for a host."""
    has_http_option = host is not None or port is not None or is_open
    if has_http_option and not http:
        raise typer.BadParameter("--host, --port and --open need --http.")
    from mcp_codemode.cli.serve import serve_http, serve_stdio

    with ExitStack() as stack:
        announce: Callable[[str], None] = partial(print, file=sys.stderr, flush=True)
        if log_format == "json":
            from mcp_codemode.cli import json_log

            stack.enter_context(json_log.logging_as_json())
            announce = json_log.notices.info
        if http:
            serve_http(config, host or "127.0.0.1", 8000 if port is None else port, announce, is_open=is_open)
        else:
            serve_stdio(str(config or ""), context.obj or EarlyResponder({}))  # `main` may have started one.


@subcommand(cls=_RunTextOnlyCommand)
def run(
    file: Annotated[
        str | None, typer.Argument(help="A script's file, saved.NAME for a saved script, or - for standard input.")
    ] = None,
    code: Annotated[str | None, typer.Option("-c", help="The script itself.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--arg", metavar="KEY=VALUE", help="An argument of a saved script. Repeat it.")
    ] = None,
    resume: Annotated[
        str, typer.Option(help="An earlier run, whose completed calls are not repeated. Needs no script.")
    ] = "",
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start a new run, even if the same code was cut off before.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, resolve_path=True, help="The folder for files that it attaches."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="With --out: replace files of the same name.")] = False,
    lock: Annotated[
        str | None, typer.Option(metavar="NAME", help="Exit 1 at once if another run holds this lock.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Send its reads, and only list its writes.")] = False,
    config: ConfigPath = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object: ok, run_id, value, output and files.")
    ] = False,
) -> None:
    """Run one script to its end, printing its output as it comes. Exits 1 if it failed."""
    from mcp_codemode.cli.run_report import reporting

    with reporting(as_json=as_json) as report, ExitStack() as locks:
        has_both = file is not None and code is not None
        has_neither = file is None and code is None
        if has_both or (has_neither and not resume):
            raise typer.BadParameter("give one of FILE, saved.NAME, - or -c CODE, or only --resume ID.")
        if fresh and resume:
            raise typer.BadParameter("--fresh starts a new run, so it does not go with --resume.")
        if overwrite and out is None:
            raise typer.BadParameter("--overwrite needs --out.")
        if lock == "":
            raise typer.BadParameter("--lock needs a name.")
        if lock:
            from mcp_codemode.cli.run_lock import holding_lock

            locks.enter_context(holding_lock(lock))
        from mcp_codemode.cli.run import RunCommand
        from mcp_codemode.cli.run_source import read_source

        source = read_source(file, code or "", pairs or [])
        command = RunCommand(
            source, report, config, resume, out, overwrite=overwrite, dry_run=dry_run, fresh=fresh, lock=lock
        )
        raise typer.Exit(command.run())


@subcommand()
def search(
    queries: Annotated[list[str], typer.Argument(metavar="QUERY...", help="What a tool should do; quote each.")],
    limit: Annotated[int, typer.Option(min=1, help="Matches for each query.")] = 5,
    server: Annotated[str | None, typer.Option(help="Search only this server.")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Find tools, and print their stubs."""
    from mcp_codemode.cli.search import search

    raise typer.Exit(search(config, queries, limit=limit, server=server, as_json=as_json))


@subcommand()
def stubs(
    out: Annotated[Path, typer.Option(help="The folder to write the `tools` package into.")], config: ConfigPath = None
) -> None:
    """Write the SDK as an importable, type-checkable package."""
    from mcp_codemode.cli.stubs import write_stubs

    raise typer.Exit(write_stubs(config, out))


@subcommand()
def warm(config: ConfigPath = None) -> None:
    """Compile the sandbox, list the catalogs and build the search index, so that the first run is quick."""
    from mcp_codemode.cli.warm import warm

    raise typer.Exit(warm(config))


@subcommand()
def doctor(config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Check each upstream and the sandbox. Exits 1 if any fails."""
    from mcp_codemode.cli.doctor import doctor

    raise typer.Exit(doctor(config, as_json=as_json))


@subcommand()
def runs(
    run_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this run and its calls.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete every run's record.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the run ID, in whichever gateway it is.")] = False,
    approve: Annotated[
        bool, typer.Option("--approve", help="Show the calls that ID waits on, and allow them.")
    ] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse the calls that ID waits on.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --approve: do not ask.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many runs to list.")] = 50,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List runs with the context that each saved; or show, stop, approve or deny one."""
    flags = {"--clear": clear, "--stop": stop, "--approve": approve, "--deny": deny}
    actions = [flag for flag, given in flags.items() if given]
    if clear and run_id:
        raise typer.BadParameter("--clear deletes every run, so it takes no ID.")
    if len(actions) > 1:
        raise typer.BadParameter(f"give only one of {' and '.join(actions)}.")
    if actions and not clear and not run_id:
        raise typer.BadParameter(f"{actions[0]} needs the run's ID, which `mcp-codemode runs` lists.")
    if run_id and (approve or deny):
        from mcp_codemode.cli.approvals import answer_run

        raise typer.Exit(answer_run(run_id, approve=approve, yes=yes, as_json=as_json))
    from mcp_codemode.cli import records

    records.runs(config, run_id, clear=clear, stop=stop, limit=limit, as_json=as_json)


@subcommand()
def add(
    name: Annotated[str, typer.Argument(help="What scripts call it: tools.NAME.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The program that starts a local MCP server.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="The address of a remote MCP server.")] = None,
    spec: Annotated[str | None, typer.Option(help="The path or URL of an API's OpenAPI document.")] = None,
    config: ConfigPath = None,
) -> None:
    """Add a server to the config, check it, and reload. Exits 1 if it does not start."""
    from mcp_codemode.cli import servers

    sources = [source for source in (command, url, spec) if source]
    if len(sources) != 1:
        raise typer.BadParameter("give one of -- COMMAND..., --url URL or --spec SPEC.")
    raise typer.Exit(servers.add(config, name, command=command or [], url=url, spec=spec))


@subcommand()
def remove(
    name: Annotated[str, typer.Argument(help="A server's name in the config.")], config: ConfigPath = None
) -> None:
    """Take a server out of the config, and reload."""
    from mcp_codemode.cli import servers

    raise typer.Exit(servers.remove(config, name))


@subcommand()
def reload(
    config: Annotated[Path | None, typer.Option(help="Only the gateways on this file. Else all that run.")] = None,
) -> None:
    """Have running gateways read their config again."""
    from mcp_codemode.cli.reload import reload

    raise typer.Exit(reload(config))


@subcommand()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1.", show_default="any free one")] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
    config: ConfigPath = None,
) -> None:
    """Open the console: runs, approvals and servers, in your browser."""
    from mcp_codemode.cli.lifetime import run_until_signalled
    from mcp_codemode.cli.records import settings_if_any
    from mcp_codemode.console.serving import serve_for_user

    serving = serve_for_user(settings_if_any(config).store, port, open_browser=not no_open)
    run_until_signalled(serving, signalled=0)


@subcommand()
def install(
    host: Host, host_config: HostConfig = None, dry_run: DryRun = False, yes: Yes = False, config: ConfigPath = None
) -> None:
    """Move a host's servers behind the gateway."""
    from mcp_codemode.cli import install, warm

    def warm_up(path: Path) -> None:
        warm.warm(path)

    raise typer.Exit(
        install.install(host, config=config, host_config=host_config, dry_run=dry_run, yes=yes, warm=warm_up)
    )


@subcommand()
def uninstall(
    host: Host, host_config: HostConfig = None, dry_run: DryRun = False, yes: Yes = False, config: ConfigPath = None
) -> None:
    """Give a host its servers back."""
    from mcp_codemode.cli import install

    raise typer.Exit(install.uninstall(host, config=config, host_config=host_config, dry_run=dry_run, yes=yes))


@subcommand()
def login(server: ServerName, config: ConfigPath = None) -> None:
    """Log in to a remote server, in the browser."""
    from mcp_codemode.cli.login import login
    from mcp_codemode.config import load_config

    login(load_config(config), server)


@subcommand()
def logout(server: ServerName, config: ConfigPath = None) -> None:
    """Delete a remote server's tokens."""
    from mcp_codemode.cli.login import logout
    from mcp_codemode.config import load_config

    logout(load_config(config), server)


secret = typer.Typer(help="Keep secrets in the system's keychain, for ${keyring:NAME}.", no_args_is_help=True)
app.add_typer(secret, name="secret")


@secret.command("set", cls=_TextOnlyCommand)
def secret_set(name: str) -> None:
    """Store a secret. Its value is asked for, or read from standard input."""
    from mcp_codemode.cli.keychain import set_secret

    set_secret(name)


@secret.command("delete", cls=_TextOnlyCommand)
def secret_delete(name: str) -> None:
    """Remove a secret."""
    from mcp_codemode.cli.keychain import delete_secret

    delete_secret(name)
