import os
from pathlib import Path

import pytest

EVERYWHERE = {
    "mcpServers": {
        "local": {"command": "run-${ZONE}", "args": ["${ZONE}"], "env": {"Z": "${ZONE}"}},
        "remote": {"url": "https://${ZONE}.example.com", "headers": {"X-Zone": "${ZONE}"}},
        "plain": {"command": "x"},
    }
}


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("ZONE", "eu")
    monkeypatch.setenv("NESTED", "${ZONE}")
    monkeypatch.delenv("UNSET", raising=False)


def test_a_variable_is_expanded_in_every_field(load):
    local, remote, _ = load(EVERYWHERE).mcp_servers.values()
    assert (local.command, local.args, local.env) == ("run-eu", ("eu",), {"Z": "eu"})
    assert (remote.url, remote.headers) == ("https://eu.example.com", {"X-Zone": "eu"})


def test_an_unset_variable_fails_its_servers_alone(load, monkeypatch):
    monkeypatch.delenv("ZONE")
    local, remote, plain = load(EVERYWHERE).mcp_servers.values()
    for server, fields in ((local, ["command", "args[0]", "env.Z"]), (remote, ["url", "headers.X-Zone"])):
        assert [f for f in fields if f".{f}: the variable ZONE is not set." in server.problem] == fields
    assert plain.problem is None


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${env:ZONE}/$ZONE/%ZONE%", "eu/eu/eu"),
        ("${UNSET:-us} ${ZONE:-us} ${UNSET:-}|${UNSET:-${ZONE}}", "us eu |eu"),
        ("${userHome}${/}x", f"{Path.home()}{os.sep}x"),
        ("${NESTED}", "${ZONE}"),
        ("${$}{ZONE} ${$}ZONE ${%}ZONE${%}", "${ZONE} $ZONE %ZONE%"),
        ("pa$$word$UNSET 100% caf%C3%A9 `${a + b}`", "pa$$word$UNSET 100% caf%C3%A9 `${a + b}`"),
    ],
)
def test_every_spelling(server, text, expanded):
    loaded = server(command="x", args=[text])
    assert (loaded.args, loaded.problem) == ((expanded,), None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$UNSET", "the variable UNSET is not set"),
        ("Bearer $UNSET", "the variable UNSET is not set"),
        ("%UNSET%\\x", "the variable UNSET is not set"),
        ("${input:key}", "only the host can fill in ${input:key}"),
        ("${workspaceFolder}", "only the host can fill in ${workspaceFolder}"),
        ("${file:none.txt}", "none.txt cannot be read"),
    ],
)
def test_what_cannot_be_filled_in_is_the_problem(server, text, cause):
    problem = server(command="x", env={"V": text}).problem
    assert problem.startswith("mcpServers.a.env.V: ")
    assert cause in problem


def test_a_shell_script_sees_the_servers_own_variable(server):
    assert server(command="sh", args=["-c", "run $ZONE"], env={"ZONE": "us"}).args == ("-c", "run $ZONE")


def test_an_env_file_supplies_variables_and_secrets(load, tmp_path):
    (tmp_path / ".env").write_text('# mine\r\nexport A_TOKEN="from the env file"\r\nB=1\r\n', "utf-16", newline="")
    config = load({"mcpServers": {"a": {"command": "x", "envFile": ".env", "env": {"B": "2", "C": "${A_TOKEN}"}}}})
    assert config.mcp_servers["a"].env == {"A_TOKEN": "from the env file", "B": "2", "C": "from the env file"}
    assert config.secrets == {"from the env file"}


def test_a_missing_env_file_fails_that_server(server, tmp_path):
    assert server(command="x", envFile=".env").problem.startswith(f"mcpServers.a.envFile: {tmp_path / '.env'} cannot")


def test_a_line_break_in_a_header_is_refused_without_showing_it(server):
    problem = server(url="http://x", headers={"X-Key": "one\ntwo"}).problem
    assert problem == "mcpServers.a.headers.X-Key: holds a line break. Put the value on one line."


def test_settings_take_variables(load, monkeypatch):
    monkeypatch.setenv("SECONDS", "7")
    assert load({"codemode": {"limits": {"runSeconds": "${SECONDS}"}}}).codemode.limits.run_seconds == 7


def test_a_reference_that_is_not_filled_in_is_not_masked(load):
    assert load({"mcpServers": {"a": {"command": "x", "env": {"TOKEN": "${input:github-pat}"}}}}).secrets == set()
