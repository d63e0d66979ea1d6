"""Others' text stays text on the terminal."""

import json
import os
import re
import subprocess
import sys

import pytest
import typer

from mcp_codemode.cli.commands import _TextOnlyCommand, app
from tests.lab import COMMAND, cli, run_id

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\u202e"
SHOWN = r"\u001b]0;title\u0007\u001b[2J\u009b2J\u202e"
RAW = re.compile("[\x1b\x07\x9b\u202e]")


@pytest.fixture
def config(lab):
    tool = {"name": f"wipe{ESCAPES}", "description": f"Wipes {ESCAPES}", "annotations": {"destructiveHint": True}}
    complaint = f"import sys; sys.stderr.buffer.write({f'no key {ESCAPES}'.encode()!r}); sys.exit(1)"
    return lab.config({"lab": lab.server([tool]), "broken": {"command": sys.executable, "args": ["-c", complaint]}})


@pytest.mark.parametrize("args", [["doctor"], ["warm"], ["stubs", "--out", "sdk"], ["run", "-c", "tools.broken.x()"]])
def test_a_tools_name_and_a_servers_stderr_are_shown_as_text(lab, config, args):
    done = cli(*args, "--config", config, cwd=lab.folder)
    assert not RAW.search(done.stdout + done.stderr)
    # A server's colours and cursor moves are dropped from its stderr.
    assert f"no key {SHOWN}".replace(r"\u001b[2J", "") in done.stdout + done.stderr
    if args[0] in ("doctor", "warm"):
        assert f"lab.wipe{SHOWN}" in done.stdout


@pytest.mark.parametrize("args", [["doctor"], ["run", "-c", "call_tool('lab', 'wipe\\nforged', {})\n1 / 0"]])
def test_a_line_break_in_a_tools_name_starts_no_line(lab, args):
    config = lab.config({"lab": lab.server([{"name": "wipe\nforged", "annotations": {"destructiveHint": True}}])})
    done = cli(*args, "--config", config)
    assert "lab.wipe forged" in done.stdout + done.stderr
    assert "\nforged" not in done.stdout + done.stderr


def test_json_keeps_its_meaning(config):
    findings = json.loads(cli("doctor", "--json", "--config", config).stdout)
    assert findings["destructive"] == [f"lab.wipe{ESCAPES}"]


def test_a_scripts_output_is_data_in_a_pipe_and_text_in_its_record(lab):
    code = f"print({ESCAPES!r}, 'a,b', sep='\\r\\n')"
    done = subprocess.run([*COMMAND, "run", "-c", code, "--config", lab.config({})], capture_output=True)
    assert done.stdout.startswith(f"{ESCAPES}\r\na,b".encode().replace(b"\n", os.linesep.encode()))
    assert f"Output:\n{SHOWN}\n" in cli("runs", run_id(done.stdout.decode())).stdout


def test_a_scripts_output_is_text_on_a_terminal(lab):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    code = f"print({ESCAPES!r}, '❤️')\n{ESCAPES!r}"
    subprocess.run([*COMMAND, "run", "-c", code, "--config", lab.config({})], stdout=theirs, check=True, timeout=120)
    screen = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert screen.splitlines()[:2] == [f"{SHOWN} ❤️", SHOWN]


def test_every_command_prints_through_the_guard():
    def leaves(command):
        children = getattr(command, "commands", {}).values()
        return [leaf for child in children for leaf in leaves(child)] or [command]

    assert {type(command).invoke for command in leaves(typer.main.get_command(app))} == {_TextOnlyCommand.invoke}
