"""Scripts run through a real gateway while its upstreams and sandbox workers are killed, hung and restarted.

MCP_CODEMODE_FAULT_SCRIPTS and MCP_CODEMODE_FAULT_SEED set the count and the seed; `-s` shows what happened.
The seed fixes the scripts and the faults, but not the instant at which a fault meets a call.
"""

import asyncio
import json
import os
import random
import re
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import psutil
import pytest

from tests.lab import ERAS, body, execute, http_client, http_gateway, run_id
from tests.support import accepts, until

SCRIPTS = int(os.environ.get("MCP_CODEMODE_FAULT_SCRIPTS", "100"))
SEED = int(os.environ.get("MCP_CODEMODE_FAULT_SEED", "1"))
SERVER = [sys.executable, str(Path(__file__).with_name("fault_server.py"))]

LANES = 4
CALL_SECONDS = 2
RUN_SECONDS = 4
RESUMES = 2
SCRIPTS_PER_FAULT = 4
KINDS = ["reads", "writes", "gather", "uuids", "typo", "session"]
FAULTS = [(target, how) for target in ("pipe", "web", "worker") for how in ("kill", "kill", "hang", "hang and kill")]


@dataclass
class Script:
    kind: str
    code: str
    answer: list[str]
    fixed: str = ""
    """The code to resume with. Without it the script is resumed as it is."""


def make_script(kind, name, rng):
    """Every item has the script's name in it, so no two scripts share a write or an answer."""
    tools = {"reads": ["read"], "writes": ["write"], "uuids": ["write"]}.get(kind, ["read", "write"])
    steps = [(rng.choice(["pipe", "web"]), rng.choice(tools), f"{name}.{n}") for n in range(rng.randint(2, 6))]
    answer = [f"{tool} {item}" for _, tool, item in steps]
    suffix = " + '/' + uuid.uuid4().hex" * (kind == "uuids")
    calls = ", ".join(f"tools.{server}.{tool}(item={item!r}{suffix})" for server, tool, item in steps)
    match kind:
        case "gather":
            return Script(kind, f"await asyncio.gather({calls})", answer)
        case "uuids":
            return Script(kind, f"import uuid\n[text.split('/')[0] for text in await asyncio.gather({calls})]", answer)
        case "typo":
            return Script(kind, f"got = [{calls}]\ngot.cpy()", answer, fixed=f"got = [{calls}]\ngot.copy()")
        case "session":
            return Script(kind, f"got = [{calls}]\nglobals().setdefault('kept', []).extend(got)\nkept", answer)
    return Script(kind, f"[{calls}]", answer)


def deck(cards, rng):
    """Every card once, again and again in a new order, so that even a short test meets them all."""
    while True:
        yield from rng.sample(cards, len(cards))


class Lane:
    """One user, who sends a script at a time, resumes those that fail, and checks every answer."""

    def __init__(self, client, session, replies, counts):
        self._client, self._session, self._replies, self._counts = client, session, replies, counts
        self._kept = []

    async def finishes(self, script, resumes):
        if script.kind == "session":
            return await self._in_session(script)
        ok, text = await self._send(code=script.code)
        for _ in range(resumes + bool(script.fixed)):
            if not ok:
                self._counts["resumes"] += 1
                ok, text = await self._send(code=script.fixed, resume=run_id(text))
        assert not ok or json.loads(body(text)) == script.answer
        return ok

    async def _in_session(self, script):
        ok, text = await self._send(code=script.code, session=self._session)
        if "was lost (" in text:
            self._counts["sessions lost"] += 1
            self._kept = []
            if text.startswith("Not run"):  # The loss may date from long ago, and is told once.
                return await self._in_session(script)
        if ok:
            self._kept += script.answer
            assert json.loads(body(text)) == self._kept
        return ok

    async def _send(self, **arguments):
        result = await self._client.call_tool("execute_code", arguments)
        text = result.content[0].text
        assert not re.search("Gateway error|unexpectedly|not recorded", text), text
        self._replies.append((not result.is_error, text))
        return self._replies[-1]


class Saboteur:
    """Signals only the gateway's children and its own HTTP server. psutil refuses an id that has been reused."""

    def __init__(self, web, gateway, counts):
        self._web, self._gateway, self._counts = web, psutil.Process(gateway.pid), counts
        self._web_turn = asyncio.Lock()
        self.seen = set()

    def children(self, mark=""):
        found = []
        for process in self._gateway.children(recursive=True):
            self.seen.add(process)
            with suppress(psutil.Error):
                if mark in " ".join(process.cmdline()):
                    found.append(process)
        return found

    async def strike(self, target, how, rng):
        await anyio.sleep(rng.uniform(0, 0.1))
        if target == "web":
            async with self._web_turn:
                await self._harm(
                    [psutil.Process(self._web.process.pid)], target, how, CALL_SECONDS * rng.uniform(0.5, 1.5)
                )
                if "kill" in how:
                    await self._web.restart()
        elif target == "pipe":
            await self._harm(self.children(SERVER[1]), target, how, CALL_SECONDS * rng.uniform(0.5, 1.5))
        else:
            workers = self.children("codemode_sandbox")
            await self._harm(
                rng.sample(workers, (len(workers) + 1) // 2), target, how, RUN_SECONDS * rng.uniform(0.5, 1.5)
            )

    async def _harm(self, victims, target, how, seconds):
        self._counts[f"{target}: {how}"] += bool(victims)
        try:
            if "hang" in how:
                signal_all(victims, psutil.Process.suspend)
                await anyio.sleep(seconds)
        finally:
            signal_all(victims, psutil.Process.kill if "kill" in how else psutil.Process.resume)

    def survivors(self):
        alive = []
        for process in self.seen:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive


def signal_all(processes, how):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            how(process)


class WebServer:
    def __init__(self, log, port):
        self.port = port
        self._command = [*SERVER, str(log), str(port)]
        self.process = subprocess.Popen(self._command)

    async def restart(self):
        await anyio.to_thread.run_sync(self.process.wait)
        self.process = subprocess.Popen(self._command)
        await until(lambda: accepts(self.port))


@contextmanager
def web_server(log):
    # Bound but never listening: while the server is down, its port refuses connections and nobody else can take it.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind(("127.0.0.1", 0))
        web = WebServer(log, reservation.getsockname()[1])
        try:
            yield web
        finally:
            web.process.kill()
            web.process.wait()


async def wait_until_healthy(client):
    probe = {"code": "tools.pipe.read('probe'), tools.web.read('probe')"}
    with anyio.fail_after(120):
        while (await client.call_tool("execute_code", probe)).is_error:
            await anyio.sleep(0.2)


async def play(lanes, label, count, saboteur=None):
    """Run scripts on all lanes at once, and say how many finished. It returns when every fault has ended too."""
    rng = random.Random(f"{SEED} {label}")
    kinds, faults, numbers, finished = deck(KINDS, rng), deck(FAULTS, rng), iter(range(count)), []

    async def work(lane):
        for number in numbers:
            if saboteur and number % SCRIPTS_PER_FAULT == 0:
                tasks.start_soon(saboteur.strike, *next(faults), random.Random(rng.random()))
            script = make_script(next(kinds), f"{label}{number}", rng)
            finished.append(await lane.finishes(script, RESUMES if saboteur else 0))

    async with anyio.create_task_group() as tasks:
        for lane in lanes:
            tasks.start_soon(work, lane)
    return sum(finished)


async def recorded_writes(client, replies):
    """Each item's outcomes in the runs' records, having checked that each reply says what its record does."""
    outcomes = defaultdict(set)
    for start in range(0, len(replies), 20):
        batch = replies[start : start + 20]
        ids = [run_id(text) for _, text in batch]
        code = f"[[(c.tool, c.arguments['item'], c.outcome) for c in recall(run).calls] for run in {ids}]"
        for (ok, text), calls in zip(batch, json.loads(body(await execute(client, code))), strict=True):
            if ok:
                assert {outcome for *_, outcome in calls} == {"ok"}, text
            else:
                assert listed_calls(text) == Counter((tool, outcome) for tool, _, outcome in calls), text
            for tool, item, outcome in calls:
                if tool.endswith(".write"):
                    outcomes[item].add(outcome)
    return outcomes


def listed_calls(text):
    headings = {"Completed": "ok", "Failed": "failed", "Outcome unknown": "unknown"}
    counts = Counter()
    for heading, line in re.findall(rf"^({'|'.join(headings)}): (.*)", text, re.MULTILINE):
        for tool, count in re.findall(r"(\w+\.\w+) x(\d+)", line):
            counts[tool, headings[heading]] += int(count)
    return counts


@pytest.mark.slow
@pytest.mark.timeout(180 + SCRIPTS)
@pytest.mark.skipif(os.name == "nt", reason="It needs SIGTERM and SO_REUSEPORT.")
async def test_faults_never_cost_a_second_write_a_wrong_answer_or_a_stray_process(lab):
    log, replies, counts = lab.folder / "writes.log", [], Counter()
    with web_server(log) as web, ThreadPoolExecutor() as threads:
        servers = {
            "pipe": {"command": SERVER[0], "args": [SERVER[1], str(log)], "callSeconds": CALL_SECONDS},
            "web": {"url": f"http://127.0.0.1:{web.port}/mcp", "callSeconds": CALL_SECONDS},
        }
        with http_gateway(lab.config(servers, limits={"runSeconds": RUN_SECONDS})) as gateway:
            stderr = threads.submit(gateway.stderr.read)
            saboteur = Saboteur(web, gateway, counts)
            try:
                async with http_client(gateway.url, mode=ERAS[0]) as old, http_client(gateway.url, mode=ERAS[1]) as new:
                    lanes = [Lane((old, new)[n % 2], f"lane {n}", replies, counts) for n in range(LANES)]
                    await wait_until_healthy(new)
                    counts["finished"] = await play(lanes, "storm", SCRIPTS, saboteur)
                    await wait_until_healthy(new)
                    assert await play(lanes, "calm", 24) == 24, [text for ok, text in replies[-32:] if not ok]
                    outcomes = await recorded_writes(new, replies)
                assert len(saboteur.children(SERVER[1])) == 1

                # The hardest children to be rid of are those that cannot act on a closed pipe or a SIGTERM.
                signal_all(saboteur.children(), psutil.Process.suspend)
                gateway.terminate()
                assert await anyio.to_thread.run_sync(gateway.wait, 30) == 0
                await until(lambda: not saboteur.survivors(), 5)
            finally:
                gateway.kill()
                signal_all(saboteur.survivors(), psutil.Process.kill)
            assert "Traceback" not in stderr.result(), stderr.result()

    arrived = Counter(log.read_text().split())
    fates = {item: min(seen, key=["ok", "unknown", "failed"].index) for item, seen in outcomes.items()}
    counts.update(f"writes {fate}, {'arrived' if item in arrived else 'not arrived'}" for item, fate in fates.items())
    print(f"\n{SCRIPTS} scripts, seed {SEED}, {len(replies)} runs:", json.dumps(counts, indent=2, sort_keys=True))
    assert [item for item, times in arrived.items() if times > 1] == []
    assert [item for item, fate in fates.items() if fate == "ok" and item not in arrived] == []
    assert [item for item in arrived if fates.get(item, "failed") == "failed"] == []
    assert counts["finished"] >= SCRIPTS / 2
    assert "unknown" in fates.values(), "no fault met a write in flight, so this proved little"
