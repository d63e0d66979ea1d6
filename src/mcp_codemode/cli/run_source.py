"""Works out the code that `run` executes: the text that it was given, or a call to a saved script."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codemode_sandbox import MAX_SCRIPT_BYTES
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.config import encoding
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.reply import Reply
from mcp_codemode.scripts.saved import definitions
from mcp_codemode.scripts.saved.command_call import call_code

_SAVED_NAME = re.compile(r"saved(?:_scripts)*\.(?!py\Z)(\w+)")


@dataclass
class CommandScript:
    """The script that a command line names, and the arguments for it."""

    text: str = ""
    path: Path | None = None
    saved_name: str = ""
    """The saved script to call. `code` sets it if the path turns out to be that of a saved script."""
    arguments: dict[str, str] = field(default_factory=dict)

    @property
    def calls_saved_script(self) -> bool:
        return bool(self.saved_name)

    @property
    def file_to_fix(self) -> Path | None:
        """The file whose text was run, if it can be read again."""
        if self.path is None or self.calls_saved_script or not self.path.is_file():
            return None
        return self.path.resolve()

    async def code(self, runtime: GatewayRuntime) -> str:
        """Return the code to run. Raises `ConfigError`."""
        if not self.saved_name:
            self.saved_name = await self._name_in_saved_folder(runtime) or ""
        if self.saved_name:
            return await self._saved_call(self.saved_name, runtime)
        if self.arguments:
            raise ConfigError(f"--arg is only for a saved script. {_how_to_save(runtime)}")
        return self.text

    async def _name_in_saved_folder(self, runtime: GatewayRuntime) -> str | None:
        """Return the name of the saved script whose file this is, unless the file is meant to be run as it stands."""
        if self.path is None:
            return None
        names = {os.path.realpath(path): path.stem for path in runtime.saved.paths}
        name = names.get(os.path.realpath(self.path))
        if name is None or self.arguments:
            return name
        await runtime.upstreams.connected([runtime.saved.upstream.name])
        if name in runtime.saved.upstream.problems or definitions.uses_own_function(self.text, name):
            return None
        return name

    async def _saved_call(self, name: str, runtime: GatewayRuntime) -> str:
        if runtime.saved.offered is None:
            raise ConfigError(f"There is no saved script {name!r}. {_how_to_save(runtime)}")
        server = runtime.saved.upstream.name
        await runtime.upstreams.connected([server])
        catalog = runtime.catalog.current
        tool = catalog.find(f"{server}.{name}")
        if tool is None:
            raise ConfigError(catalog.unknown(server, name).text)
        return call_code(tool, self.arguments)


def read_source(file: str | None, code: str, pairs: Sequence[str]) -> CommandScript:
    """Read the command line's script and its `KEY=VALUE` pairs. Raises `ConfigError`."""
    arguments = _split_pairs(pairs)
    if file is None:
        return CommandScript(code, arguments=arguments)
    if file == "-":
        return CommandScript(_read_script(file), arguments=arguments)
    saved = _SAVED_NAME.fullmatch(file)
    if saved and not os.path.isfile(file):
        return CommandScript(saved_name=saved[1], arguments=arguments)
    return CommandScript(_read_script(file), Path(file), arguments=arguments)


def refuse_if_idle(code: str, reply: Reply, runtime: GatewayRuntime) -> None:
    """Raise `ConfigError` if a run did nothing, and the cause is that nothing calls the script's function."""
    has_result = reply.output or reply.shown is not None or reply.files or reply.media
    if not reply.ok or reply.calls or has_result:
        return
    name = definitions.forgotten_function(code)
    if name:
        raise ConfigError(
            f"The script did nothing: it only defines functions, and never calls {name}. "
            f"End it with a call, or run it as a saved script. {_how_to_save(runtime)}"
        )


def _split_pairs(pairs: Sequence[str]) -> dict[str, str]:
    arguments: dict[str, str] = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not key or not separator:
            raise ConfigError("--arg takes KEY=VALUE, such as --arg days=7.")
        if key in arguments:
            raise ConfigError(f"--arg {key!r} is given twice. Give a list as JSON, such as --arg 'ids=[1, 2]'.")
        arguments[key] = text
    return arguments


def _read_script(file: str) -> str:
    """Read a script from a file, or from standard input if the file is `-`."""
    is_stdin = file == "-"
    try:
        with open(0 if is_stdin else file, "rb", closefd=not is_stdin) as source:
            data = source.read(MAX_SCRIPT_BYTES * 4)  # Enough to be refused as too large, in any encoding.
        return encoding.decode(data).text
    except OSError as error:
        raise ConfigError(f"Cannot read the script {file}: {error.strerror}.") from None
    except encoding.TextDecodeError as error:
        raise ConfigError(f"The script {file}, at line {error.line}, {error}.") from None


def _how_to_save(runtime: GatewayRuntime) -> str:
    folder = runtime.config.codemode.saved or "the folder that codemode.saved names"
    return f"`run saved.NAME` calls the function NAME in the file NAME.py, in {folder}."
