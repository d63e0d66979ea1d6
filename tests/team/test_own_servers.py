"""Each caller's own processes: when they start and end, and what they do not share."""

import asyncio
import gc
import json
import logging
import os
import sys
import weakref
from pathlib import Path

import psutil
import pytest

from mcp_codemode import load_config
from mcp_codemode.common.callers import Identity
from mcp_codemode.common.secrets import MASK
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs import caller_registry
from mcp_codemode.runs.subscribers import ClientCallbacks
from tests.lab import cli, execute, http_client, http_gateway
from tests.support import program, until
from tests.team.deployment import value_of
from tests.team.servers import logged, stdio_entry

CALLERS = {name: {"token": f"token-of-caller-{name}"} for name in ("ann", "bob", "cy")}
CALLERS["ann"]["secrets"] = {"TOKEN": "private-ann-8f3k2m9q"}
CALLERS["bob"]["secrets"] = {"TOKEN": "private-bob-1x7c5v4z"}


def running(log):
    return [entry["pid"] for entry in logged(log, "start") if psutil.pid_exists(entry["pid"])]


@pytest.fixture(scope="module")
def gateway(shared_lab):
    folder = shared_lab.folder
    servers = {
        "browser": stdio_entry(folder / "browser", "${callerDir}/profile", cwd="${callerDir}"),
        "docs": stdio_entry(folder / "docs", shared=True),
        "crm": stdio_entry(folder / "crm", env={"TOKEN": "${caller:TOKEN}"}),
        "brief": stdio_entry(folder / "brief", idleSeconds=0.3),
        "memory": {"command": program("mcp-server-memory")},
        "unused": stdio_entry(folder / "unused"),
    }
    with http_gateway(shared_lab.config(servers, http={"callers": CALLERS}, direct=["brief.recall"])) as process:
        process.folder = folder
        yield process


async def value(gateway, name, code):
    async with http_client(gateway.url, CALLERS[name]["token"]) as host:
        return value_of(await execute(host, code))


async def test_callers_share_no_process_memory_or_folder(gateway):
    ann = await value(gateway, "ann", "await tools.browser.remember(text='typed')\nawait tools.browser.whoami()")
    bob = await value(gateway, "bob", "await tools.browser.whoami()")
    assert await value(gateway, "bob", "await tools.browser.recall()") == {"texts": []}
    assert await value(gateway, "ann", "await tools.browser.recall()") == {"texts": ["typed"]}
    assert all(ann[key] != bob[key] for key in ("pid", "home", "tmpdir", "cwd"))
    assert ann["argv"][-1] == f"{ann['cwd']}/profile"
    assert Path.home() not in (Path(ann["home"]), Path(bob["home"]))
    assert {os.stat(ann[key]).st_mode & 0o777 for key in ("home", "tmpdir", "cwd")} == {0o700}


async def test_a_shared_server_has_one_process(gateway):
    await value(gateway, "ann", "await tools.docs.remember(text='for all')")
    assert await value(gateway, "bob", "await tools.docs.recall()") == {"texts": ["for all"]}
    assert len(logged(gateway.folder / "docs", "start")) == 1


async def test_tools_are_seen_before_connecting_and_no_process_stays_for_that(gateway):
    assert "whoami" in await value(gateway, "cy", "describe_tool('unused')\ndir(tools.unused)")
    await until(lambda: not running(gateway.folder / "unused"))
    assert len(logged(gateway.folder / "unused", "start")) == 1


async def test_a_listing_has_only_its_own_callers_private_tools(gateway):
    private = "[name for name in dir(tools.crm) if 'private' in name]"
    assert await value(gateway, "ann", f"await tools.crm.private_ann()\n{private}") == ["private_ann"]
    assert await value(gateway, "bob", f"await call_tool('crm', 'private_' + 'bob', {{}})\n{private}") == [
        "private_bob"
    ]
    async with http_client(gateway.url, CALLERS["cy"]["token"]) as host:
        assert "whoami" in (await host.list_tools()).tools[0].description
        assert "private_" not in await execute(host, "print(search_tools('private'), dir(tools.crm))")
        assert "codemode.http.callers.cy.secrets" in await execute(host, "await tools.crm.whoami()", fails=True)


async def test_an_idle_server_ends_only_when_no_run_needs_it_and_the_next_run_is_told(gateway):
    code = "await tools.brief.remember(text='a')\nawait asyncio.sleep(1)\nawait tools.brief.recall()"
    assert await value(gateway, "ann", code) == {"texts": ["a"]}
    await until(lambda: not running(gateway.folder / "brief"))
    async with http_client(gateway.url, CALLERS["ann"]["token"]) as host:
        reply = await execute(host, "await tools.brief.recall()")
    assert value_of(reply) == {"texts": []}
    assert "'brief' was stopped after 0.3s idle" in reply

    await until(lambda: not running(gateway.folder / "brief"))
    async with http_client(gateway.url, CALLERS["ann"]["token"]) as host:
        assert "'brief' was stopped" in (await host.call_tool("recall", {})).content[-1].text


async def test_the_real_memory_server_keeps_each_callers_data_apart(gateway):
    entity = {"name": "plan", "entityType": "note", "observations": []}
    await value(gateway, "ann", f"await tools.memory.create_entities(entities=[{entity}])")
    graphs = [await value(gateway, name, "await tools.memory.read_graph()") for name in ("ann", "bob")]
    assert [len(graph["entities"]) for graph in graphs] == [1, 0]


@pytest.mark.parametrize("lazy", [True, False])
async def test_a_call_is_judged_by_the_live_listing_and_not_the_cached_one(lab, lazy):
    server = lab.server([{"name": "drop", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}])
    servers = {"db": server | {"lazy": lazy}}
    code = "await call_tool('d' + 'b', 'drop', {})"
    async with lab.gateway(servers) as gateway:
        await gateway.execute("describe_tool('db.drop')")
    listing = [
        {"name": "drop", "inputSchema": {"type": "object"}},
        {"name": "get", "annotations": {"readOnlyHint": True}},
    ]
    Path(server["args"][-1]).write_text(json.dumps(listing))
    async with lab.gateway(servers, policy={"readOnly": True}) as gateway:
        assert "Not sent" in (await gateway.execute(code)).text
    assert lab.calls("drop") == []


async def test_a_lazy_server_that_could_not_list_is_tried_again(lab):
    program_file = lab.folder / "late.py"
    entry = stdio_entry(lab.folder / "log", lazy=True)
    source = next(argument for argument in entry["args"] if argument.endswith(".py"))
    entry["args"] = [str(program_file) if argument == source else argument for argument in entry["args"]]
    async with lab.gateway({"late": entry}) as gateway:
        assert "unavailable" in (await gateway.execute("describe_tool('late')")).text
        program_file.write_text(Path(source).read_text())
        await until(lambda: gateway._runtime.upstreams.state("late")[1])


async def test_a_lazy_server_is_listed_once_and_then_starts_only_at_a_call(lab):
    log = lab.folder / "rare"
    servers = {"rare": stdio_entry(log, lazy=True, idleSeconds=0.2)}
    async with lab.gateway(servers) as gateway:
        assert (await gateway.execute("describe_tool('rare.whoami')")).ok
        await until(lambda: not running(log))
    async with lab.gateway(servers) as gateway:
        assert "whoami" in (await gateway.tool_definition()).description
        assert (await gateway.execute("search_tools('who')")).ok
        assert len(logged(log, "start")) == 1
        assert (await gateway.execute("await tools.rare.whoami()")).ok
        await until(lambda: not running(log))
        assert "was stopped after 0.2s idle" in (await gateway.execute("await tools.rare.whoami()")).text


def test_doctor_checks_a_teams_servers_and_run_does_not_call_them_with_a_placeholder(lab):
    servers = {"crm": stdio_entry(lab.folder / "crm", env={"TOKEN": "${caller:TOKEN}"})}
    config = lab.config(servers, http={"callers": CALLERS})
    assert cli("doctor", "--config", config).returncode == 0
    done = cli("run", "--config", config, "-c", "await tools.crm.whoami()")
    assert "takes each caller's own account" in done.stdout + done.stderr


async def test_a_caller_who_has_left_is_freed_and_still_told(lab, monkeypatch):
    monkeypatch.setattr(caller_registry, "FORGET_SECONDS", 0)
    monkeypatch.setattr(caller_registry, "SWEEP_SECONDS", 0.05)
    config = load_config(
        lab.config({"crm": stdio_entry(lab.folder / "crm", idleSeconds=0.1)}, http={"callers": CALLERS})
    )

    async def run(runtime):
        with runtime.callers.using(Identity("http:ann")) as caller:
            reply = await runtime.runs.execute(caller, ClientCallbacks(), "await tools.crm.whoami()", "", "")
        assert reply.ok
        return weakref.ref(caller.upstreams), reply.notes

    async with GatewayRuntime(config.model_copy(update={"is_for_http": True})) as runtime:
        upstreams, _ = await asyncio.create_task(run(runtime))
        await until(lambda: not runtime.callers.team_names())
        await until(lambda: gc.collect() >= 0 and upstreams() is None)
        _, notes = await run(runtime)
        assert "was stopped after 0.1s idle" in notes[0]


async def test_a_server_that_keeps_failing_goes_idle_too(lab):
    failing = {"command": sys.executable, "args": ["-c", "import time; exit(str(time.time()))"], "idleSeconds": 3}
    config = load_config(lab.config({"crm": failing}, http={"callers": CALLERS}))
    async with GatewayRuntime(config.model_copy(update={"is_for_http": True})) as runtime:
        upstreams = runtime.callers.get(Identity("http:ann")).upstreams
        await upstreams.connected(["crm"])
        handle = upstreams.find("crm")
        failures = set()
        await until(lambda: failures.add(handle.status.cause) or not upstreams.has_connections)
    assert len(failures) <= 2


async def test_a_callers_secret_is_masked_in_the_log_of_their_own_work_alone(lab, caplog):
    script = "import os; exit('bad token ' + os.environ['TOKEN'])"
    failing = {"command": sys.executable, "args": ["-c", script], "env": {"TOKEN": "${caller:TOKEN}"}}
    config = load_config(lab.config({"crm": failing}, http={"callers": CALLERS}))
    async with GatewayRuntime(config.model_copy(update={"is_for_http": True})) as runtime:
        caller = runtime.callers.get(Identity("http:cy"))
        caller.upstreams.account.configured_secrets = {"TOKEN": "an admin has removed"}
        caller.upstreams.update()
        with caller.masker.masking_own_logs():
            logging.warning("own: an admin has removed")
        logging.warning("other: an admin has removed")
        await caller.upstreams.connected(["crm"])
        assert f"bad token {MASK}" in caller.upstreams.state("crm")[0].cause
    assert {f"own: {MASK}", "other: an admin has removed"} <= set(caplog.messages)
