"""Expands variables in every host's spelling, and makes a config's relative paths absolute."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_codemode.common.callers import LOCAL, caller_data_folder
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.config import caller_references, documents, secrets
from mcp_codemode.config.secret_sources import SecretSource
from mcp_codemode.config.validation import InvalidSetting, Key, as_object, format_key

REFERENCE = re.compile(
    r"\$\{(?P<braced>(?:[^{}]|\{[^{}]*\})*+)\}"
    r"|\$(?P<bare>[A-Za-z_]\w*)"
    r"|%(?![0-9A-Fa-f]{2}%)(?P<percent>[A-Za-z_]\w+)%",  # "%C3%A9" is part of a URL.
    re.ASCII,
)
"""Matches `${…}`, `$NAME` and `%NAME%`."""
VARIABLE = re.compile(r"(?:env:)?(?P<name>[A-Za-z_]\w*(?:\(x86\))?)(?::-(?P<default>.*))?", re.ASCII | re.DOTALL)
"""Matches the inside of `${NAME}`, `${env:NAME}` and `${NAME:-default}`."""
CONTROL_IN_PATH = r"holds a control character. In a Windows path, write \\ for each backslash."

_HOST_ONLY = re.compile(r"(?:input|config|command|workspaceFolder):[^-].*|user_config\..+")
_WORKSPACE_NAMES = ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename")
# Without braces, "$x" may be part of a password or a shell script. Only these shapes are surely meant as variables.
_SURELY_VARIABLE = re.compile(r"(?:Bearer )?(?:\$[A-Z][A-Z0-9_]+|%[A-Z][A-Z0-9_]+%)(?:[/\\].*)?")
# The prefix in `${vault:x}`. A shell's own `${NAME:0:3}` and `${NAME:?}` do not match.
_KIND = re.compile(r"([A-Za-z][\w.-]*):(?![-+=? ]|\d+(?::|$))")
# What JSON and TOML make of "C:\tools".
_UNESCAPED_PATH = re.compile(r"(?:--?[\w-]+=)?[A-Za-z]:[\b\f\n\r\t][^:]*\Z")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode", ".devin")


def workspace_of(path: Path) -> Path | None:
    """Return the root of the project that a host's file belongs to, or None for any other file."""
    if path.parent.name in _PROJECT_FOLDERS and path.parent.parent != Path.home():
        return path.parent.parent
    if path.name == ".mcp.json":
        return path.parent
    return None


def builtin_variables(workspace: Path | None = None) -> dict[str, str]:
    """Return the variables that do not come from the environment."""
    variables = {
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
        "cwd": os.getcwd(),
        # `${$}` and `${%}` are the escapes for these signs.
        "$": "$",
        "%": "%",
    }
    if workspace:
        variables["workspaceFolder"] = str(workspace)
        variables["workspaceRoot"] = str(workspace)
        variables["workspaceFolderBasename"] = workspace.name
    return variables


def needs_host(body: str) -> bool:
    """Return whether only a host can fill in `${body}`, in a file that belongs to no project."""
    return body in _WORKSPACE_NAMES or _HOST_ONLY.fullmatch(body) is not None


def expand_home(text: str) -> str:
    """Expand a leading `~`, but not `~user`."""
    if text == "~" or text.startswith(("~/", "~\\")):
        return os.path.expanduser(text)
    return text


def split_words(line: str) -> list[str]:
    """Split a command line into words. On Windows, a backslash is part of a path. Raises ValueError."""
    if os.name == "nt":
        return [word.strip('"') for word in shlex.split(line, posix=False)]
    return shlex.split(line)


@dataclass
class VariableExpander:
    """Expands the values of one server, or of the `codemode` block, and records what it reads and finds wrong.

    A reference that cannot be filled in stays in the text.
    """

    folder: Path
    """The config file's folder."""
    workspace: Path | None = None
    """The project's root, for a project's host file."""
    entry_key: Key | None = None
    """The key of the server's entry. None for the `codemode` block."""
    env_file: dict[str, str] = field(default_factory=dict)
    """The variables of the server's `envFile`."""
    problems: list[InvalidSetting] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    detected_secrets: set[str] = field(default_factory=set)
    """The values that look like secrets, by their names or their form."""
    declared_secrets: set[str] = field(default_factory=set)
    """The values that the user has said are secrets, whatever their names."""
    looked_up: dict[str, str] = field(default_factory=dict)
    """The variables that were referred to and are set, with their values."""
    variables_read: set[str] = field(default_factory=set)
    """The names of all the variables that were referred to, set or not."""
    files_read: set[Path] = field(default_factory=set)
    """The files on whose content, or absence, the result depends."""
    unfetched: dict[SecretSource, Key] = field(default_factory=dict)
    """The secrets that were referred to and are not in `fetched`, each with the first key that refers to it."""
    fetched: dict[SecretSource, str] = field(default_factory=dict)
    caller_secrets: set[str] = field(default_factory=set)
    """The names in `${caller:NAME}` references."""
    caller_dir: Path | None = None
    """The folder that `${callerDir}` was replaced with. It is the local user's, until a caller's takes its place."""

    def expand_all(self, value: Any, key: Key) -> Any:
        """Return a copy of a JSON value with every string in it expanded."""
        if isinstance(value, dict):
            return {name: self.expand_all(item, (*key, name)) for name, item in as_object(key, value).items()}
        if isinstance(value, list):
            return [self.expand_all(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return self.expand(value, key)
        return value

    def expand(self, text: str, key: Key, *, server_env: Collection[str] = ()) -> str:
        """Replace references in one pass. Unbraced names in `server_env` are left for the server's shell to expand."""
        if "\0" in text:
            raise InvalidSetting(key, "holds a NUL character. Remove it.")
        if _UNESCAPED_PATH.match(text):
            raise InvalidSetting(key, CONTROL_IN_PATH)

        def replace(match: re.Match[str]) -> str:
            if match["braced"] is not None:
                value = self._braced_value(match["braced"], key)
            else:
                value = self._unbraced_value(match, key, server_env)
            return match[0] if value is None else value

        return REFERENCE.sub(replace, text)

    def lookup(self, name: str) -> str | None:
        """Return a variable from the environment, or else from the `envFile`."""
        self.variables_read.add(name)
        value = os.environ.get(name, self.env_file.get(name))
        self.detected_secrets.update(secrets.in_variable(name, value or ""))
        if value is not None:
            self.looked_up[name] = value
        return value

    def absolute_path(self, written: str | Path, *other_bases: Path) -> Path:
        """Resolve a path against the first base under which it exists, or else against the first base.

        The project's root comes before the config's folder, since that is where hosts start a project's paths.
        """
        bases = (self.workspace or self.folder, self.folder, *other_bases)
        # Links are not followed, because a virtual environment's python is a link.
        candidates = [Path(os.path.abspath(base / expand_home(str(written)))) for base in bases]
        existing = [path for path in candidates if os.path.exists(path)]
        chosen = existing[0] if existing else candidates[0]
        # The choice could change if one of the missing candidates appeared.
        self.files_read |= set(candidates) - {chosen, *existing}
        return chosen

    def read_file(self, name: str, key: Key) -> str:
        """Return a file's text. A file that cannot be read is a problem, and counts as empty."""
        path = self.absolute_path(name)
        self.files_read.add(path)
        try:
            return documents.decode(documents.read(path), path).text
        except ConfigError as error:
            self.add_problem(key, str(error))
            return ""

    def add_problem(self, key: Key, advice: str) -> None:
        self.problems.append(InvalidSetting(key, advice))

    def report_unset(self, name: str, key: Key) -> None:
        advice = "Set it in the environment that starts the gateway, or write the value in the config."
        self.add_problem(key, f"the variable {name} is not set. {advice}")

    def describe_problems(self) -> str | None:
        """Return all the problems as one message, or None if there are none."""
        if not self.problems:
            return None
        return " ".join(dict.fromkeys(map(str, self.problems)))

    def _unbraced_value(self, match: re.Match[str], key: Key, server_env: Collection[str]) -> str | None:
        name = match["bare"] or match["percent"]
        if name in server_env:
            return None
        value = self.lookup(name)
        if value is None and _SURELY_VARIABLE.fullmatch(match.string):
            self.report_unset(name, key)
        return value

    def _braced_value(self, body: str, key: Key) -> str | None:
        """Return the value of `${body}`, or None to leave the reference as it is."""
        builtins = builtin_variables(self.workspace)
        if body in builtins:
            return builtins[body]
        if needs_host(body):
            advice = "Write the value in its place, or a variable such as ${NAME}."
            self.add_problem(key, f"only the host can fill in ${{{body}}}. {advice}")
            return None
        if body == "callerDir":
            caller_references.check_folder_field(key, self._field_at(key))
            self.caller_dir = caller_data_folder(LOCAL)
            return str(self.caller_dir)
        if body.startswith("caller:"):
            self.caller_secrets.add(caller_references.checked_name(body, key, self._field_at(key)))
            return None
        if body.startswith(("file:", "keyring:", "exec:")) and "${caller" in body:
            raise InvalidSetting(key, "a file's name, a command or a keychain's name cannot depend on the caller.")
        variable = VARIABLE.fullmatch(body)
        if variable:
            return self._variable_value(variable["name"], variable["default"], key)
        if body.startswith("file:"):
            name = self.expand(body.removeprefix("file:"), key)
            return self.read_file(name, key).strip()
        if body.startswith(("keyring:", "exec:")):
            return self._secret_value(body, key)
        unknown_kind = _KIND.match(body)
        if unknown_kind:
            self.warnings.append(
                f"{format_key(key)}: ${{{unknown_kind[1]}:…}} is not a kind of variable, so it is passed on as text. "
                "The kinds are env, file, keyring, exec and caller."
            )
        return None

    def _field_at(self, key: Key) -> str | None:
        """Return the field of the server's entry that a key is in."""
        if self.entry_key is None or len(key) <= len(self.entry_key):
            return None
        return str(key[len(self.entry_key)])

    def _variable_value(self, name: str, default: str | None, key: Key) -> str | None:
        value = self.lookup(name)
        if not value and default is not None:
            value = self.expand(default, key)
            self.detected_secrets.update(secrets.in_variable(name, value))
        elif value is None:
            self.report_unset(name, key)
        return value

    def _secret_value(self, body: str, key: Key) -> str | None:
        source = self._secret_source(body, key)
        if source is None:
            return None
        if source not in self.fetched:
            self.unfetched.setdefault(source, key)
        return self.fetched.get(source)

    def _secret_source(self, body: str, key: Key) -> SecretSource | None:
        """Parse the inside of `${exec:…}` or `${keyring:…}`. Return None after recording a problem."""
        kind, _, argument = body.partition(":")
        is_command = kind == "exec"
        try:
            # Split before expanding, so that a variable's value stays one word.
            words = split_words(argument) if is_command else [argument.strip()]
            words = [self.expand(word, key) for word in words]
        except ValueError:
            self.add_problem(key, "a quote in ${exec:…} is not closed.")
            return None
        if not words or not words[0]:
            missing = "command" if is_command else "name"
            self.add_problem(key, f"${{{kind}:}} needs a {missing}.")
            return None
        if "${exec:" in argument or "${keyring:" in argument:
            self.add_problem(key, "one ${exec:…} or ${keyring:…} cannot hold another.")
            return None
        if is_command:
            return SecretSource.command([expand_home(word) for word in words], self.workspace or self.folder)
        return SecretSource.keyring(words[0])
