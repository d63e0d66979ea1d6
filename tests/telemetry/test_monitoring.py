"""An outage shows in the log, `/metrics` and `/ready`, and one caller's trouble does not."""

import asyncio
import json
import logging
import socket
import sys

import httpx2
import psutil
import pytest
from mcp_types import ElicitResult

from mcp_codemode import Gateway, load_config
from mcp_codemode.upstreams import outages
from tests.lab import cli, execute, http_client
from tests.support import free_port, until
from tests.telemetry.support import Recording, api_entry, service, with_apis
from tests.upstreams.mcp.servers.web import Web

ADMIN, ANN, BOB = "token-of-the-admin", "token-of-ann", "token-of-bob"
HTTP = {
    "groups": {"ops": {"admin": True, "policy": {"deny": ["*"]}}},
    "callers": {
        "scraper": {"token": ADMIN, "groups": ["ops"]},
        "ann": {"token": ANN, "secrets": {"KEY": "the-right-key"}},
        "bob": {"token": BOB, "secrets": {"KEY": "a-mistaken-key"}},
    },
    "maxRuns": 1,
}
API_PORT, WEB_PORT = free_port(), free_port()
# It exits at once with bob's key.
PICKY = """
import os, runpy, sys
if "mistaken" in os.environ["KEY"]:
    sys.exit("bad key")
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


@pytest.fixture(scope="module")
def gateway(shared_lab):
    servers = {
        "lab": shared_lab.server(shared=True),
        "picky": {
            "command": sys.executable,
            "args": ["-c", PICKY, *shared_lab.server()["args"]],
            "env": {"KEY": "${caller:KEY}"},
        },
        "web": {"url": f"http://127.0.0.1:{WEB_PORT}/mcp"},
    }
    config = shared_lab.config(servers, http=HTTP)
    with service(with_apis(config, api=api_entry(shared_lab.folder, API_PORT))) as gateway:
        yield gateway


async def expect(gateway, server, events):
    await until(lambda: len(gateway.events(server)) >= len(events))
    assert gateway.events(server) == [f"upstream_{event}" for event in events]
    assert gateway.metrics(ADMIN)["upstream_down", server] == (events[-1] == "down")


def test_only_an_admin_reads_the_metrics(gateway):
    assert [gateway.get("/metrics", token).status_code for token in (None, "wrong", ANN, ADMIN)] == [401, 401, 403, 200]


async def test_an_api_that_refuses_connections_or_whose_proxy_fails_is_down_until_it_answers(gateway):
    async with http_client(gateway.url, ANN) as ann, http_client(gateway.url, BOB) as bob:
        for client in (ann, bob):
            await execute(client, "tools.api.ping()", fails=True)
        await expect(gateway, "api", ["down"])
        [line] = [entry for entry in gateway.log if entry.get("server") == "api"]
        assert line["message"].startswith(f"api is down: cannot connect to http://127.0.0.1:{API_PORT}")
        assert gateway.get("/ready").status_code == 200

        with Recording(API_PORT) as api:
            await execute(ann, "tools.api.ping()")
            await expect(gateway, "api", ["down", "up"])
            for status in (401, 401, 401, 500, 500, 500, 502, 502):
                api.status = status
                await execute(bob, "tools.api.ping()", fails=True)
                assert gateway.metrics(ADMIN)["upstream_down", "api"] == 0
            await execute(bob, "tools.api.ping()", fails=True)
            await expect(gateway, "api", ["down", "up", "down"])

    metrics = gateway.metrics(ADMIN)
    assert [metrics["call_duration_seconds_count", outcome, "api"] for outcome in ("ok", "failed", "unknown")] == [
        1,
        5,
        6,
    ]


async def test_mcp_servers_go_down_and_come_back(gateway):
    await expect(gateway, "web", ["down"])
    async with http_client(gateway.url, ANN) as ann:
        with Web(port=WEB_PORT) as web:
            await until(lambda: gateway.events("web")[1:], 60)  # It is retried in the background.
            await execute(ann, "tools.web.echo()")
            web.session = "another"  # A forgotten session is no outage.
            await execute(ann, "tools.web.echo()")
            await expect(gateway, "web", ["down", "up"])
        await execute(ann, "tools.web.echo()", fails=True)
        await expect(gateway, "web", ["down", "up", "down"])

        pid = (await execute(ann, "tools.lab.pid()['pid']")).split()[0]
        psutil.Process(int(pid)).kill()
        await expect(gateway, "lab", ["down"])
        await execute(ann, "tools.lab.get(1)")
        await expect(gateway, "lab", ["down", "up"])


async def test_one_callers_bad_credential_is_no_outage_and_no_label_grows(gateway):
    made_up = (
        "for n in range(30):\n try: call_tool(['lab', f's{n}'][n % 2], f'made_up_{n}', {})\n except ToolError: pass"
    )
    async with http_client(gateway.url, ANN) as ann, http_client(gateway.url, BOB) as bob:
        assert "bad key" in await execute(bob, "tools.picky.get(1)", fails=True)
        assert gateway.metrics(ADMIN)["upstream_down", "picky"] == 0
        await execute(ann, "tools.picky.get(1)")
        await execute(ann, made_up)
    metrics = gateway.metrics(ADMIN)
    assert [metrics["upstream_connections", "picky", state] for state in ("ready", "failed")] == [1, 1]
    assert gateway.events("picky") == []
    assert metrics["call_duration_seconds_count", "failed", "(unknown)"] == 15
    text = gateway.get("/metrics", ADMIN).text
    assert [word for word in ("made_up", '"s1"', "http:", "bob") if word in text] == []


async def test_the_gauges_follow_a_run_that_waits_for_approval_and_one_behind_it(gateway):
    def gauges():
        metrics = gateway.metrics(ADMIN)
        return [metrics[name,] for name in ("runs_active", "runs_queued", "approvals_waiting", "workers_in_use")]

    asked, answer = asyncio.Event(), asyncio.Event()

    async def decline(*_):
        asked.set()
        await answer.wait()
        return ElicitResult(action="decline")

    async with http_client(gateway.url, ANN, elicitation_callback=decline) as ann:
        first = asyncio.create_task(execute(ann, "tools.lab.wipe(1)", fails=True))
        await asked.wait()
        second = asyncio.create_task(execute(ann, "2"))
        await until(lambda: gauges() == [1, 1, 1, 1])
        answer.set()
        await asyncio.gather(first, second)
    assert gauges() == [0, 0, 0, 0]


async def test_ready_follows_the_store_and_a_flood_does_not_load_it(lab, redis_server, state_dir):
    def checks():
        return redis_server.client.info("commandstats")["cmdstat_hset"]["calls"]

    with service(lab.config({}, store=redis_server.url)) as gateway:
        token = (state_dir / "http-token").read_text()
        assert gateway.get("/ready").json() == {"status": "ok"}
        clock = asyncio.get_running_loop().time
        started = clock()
        before = checks()
        async with httpx2.AsyncClient(base_url=gateway.url.removesuffix("/mcp"), timeout=60) as http:
            for _ in range(10):
                answers = await asyncio.gather(*(http.get("/ready") for _ in range(20)))
                assert {answer.status_code for answer in answers} == {200}
        assert checks() - before <= 2 * (clock() - started + 1)  # At most one check a second, of two writes.

        redis_server.kill()
        await until(lambda: gateway.get("/ready").status_code == 503)
        assert gateway.get("/ready").json() == {"status": "store down"}
        assert (gateway.get("/health").status_code, gateway.metrics(token)["store_down",]) == (200, 1)
        redis_server.start()
        await until(lambda: gateway.get("/ready").status_code == 200)
        await until(lambda: gateway.events() == ["store_down", "store_up"])


async def test_a_server_that_keeps_going_down_does_not_flood_the_log(lab, caplog):
    port = free_port()
    async with Gateway(load_config(with_apis(lab.config({}), api=api_entry(lab.folder, port)))) as gateway:
        for _ in range(outages.MAX_LOGGED_OUTAGES + 2):
            assert not (await gateway.execute("tools.api.ping()")).ok
            with Recording(port):
                assert (await gateway.execute("tools.api.ping()")).ok
    events = [(record.levelno, record.event) for record in caplog.records if record.name == outages.__name__]
    pair = [(logging.WARNING, "upstream_down"), (logging.WARNING, "upstream_up")]
    assert events == pair * outages.MAX_LOGGED_OUTAGES


def outage_lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == outages.__name__]


async def test_an_api_that_outlasts_its_runs_is_down(lab, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = api_entry(lab.folder, silent.getsockname()[1])
        async with Gateway(load_config(with_apis(lab.config({}, limits={"runSeconds": 3}), api=api))) as gateway:
            await gateway.execute("await asyncio.gather(*(tools.api.ping(note=note) for note in 'abc'))")
    assert outage_lines(caplog) == ["api is down: 3 calls in a row failed, the last with no answer"]


async def test_an_api_that_is_unavailable_for_longer_than_a_run_can_wait_is_down(lab, caplog):
    with Recording() as api:
        api.status = 503
        api.headers = {"Retry-After": "600"}
        config = with_apis(lab.config({}), api=api_entry(lab.folder, api.server_port))
        async with Gateway(load_config(config)) as gateway:
            for _ in range(3):
                assert not (await gateway.execute("tools.api.ping()")).ok
    assert outage_lines(caplog) == ["api is down: 3 calls in a row failed, the last with HTTP 503"]


async def test_a_server_whose_answers_cannot_be_used_is_not_down(lab, caplog):
    with Web() as web:
        async with lab.gateway({"web": {"url": f"http://127.0.0.1:{web.server_port}/mcp"}}) as gateway:
            for number in range(3):
                web.faults = [(200, {"Content-Type": "application/json"}, b"not JSON")]
                assert not (await gateway.execute(f"tools.web.echo(n={number})")).ok
            assert len(web.calls) == 3
    assert outage_lines(caplog) == []


async def test_a_reload_does_not_end_an_outage(lab):
    port = free_port()
    config = with_apis(lab.config({}, http=HTTP), api=api_entry(lab.folder, port))
    with service(config) as gateway:
        async with http_client(gateway.url, ANN) as ann:
            await execute(ann, "tools.api.ping()", fails=True)
            with_apis(config, api=api_entry(lab.folder, port, headers={"X-New": "1"}), new=api_entry(lab.folder, port))
            assert cli("reload", "--config", config).returncode == 0
            await until(lambda: ("upstream_down", "new") in gateway.metrics(ADMIN))
            await execute(ann, "tools.api.ping()", fails=True)
        await expect(gateway, "api", ["down"])


async def test_a_server_that_was_stopped_for_being_idle_is_not_down(lab, caplog):
    async with lab.gateway({"lab": lab.server(idleSeconds=2)}) as gateway:
        pid = (await gateway.execute("tools.lab.pid()['pid']")).text.split()[0]
        psutil.Process(int(pid)).kill()
        await until(lambda: [line.split()[2] for line in outage_lines(caplog)] == ["down:", "idle,"])


async def test_a_gateway_that_is_stopping_is_not_ready(lab):
    with service(lab.config(http=HTTP)) as gateway:
        async with http_client(gateway.url, ANN) as ann:
            run = asyncio.create_task(execute(ann, "tools.lab.nap(600)"))
            await until(lambda: lab.calls("nap"), 60)
            gateway.process.terminate()
            await until(lambda: gateway.get("/ready").status_code == 503)
            assert gateway.get("/ready").json() == {"status": "stopping"}
            run.cancel()
            await asyncio.wait([run])


def test_an_error_that_ends_serve_is_json_too(tmp_path):
    done = cli("serve", "--http", "--log-format", "json", "--config", tmp_path / "absent.json")
    entry = json.loads(done.stderr)
    assert (done.returncode, entry["level"], "absent.json" in entry["message"]) == (2, "error", True)
