"""`http.maxWorkers`, with real workers. Most tests call the runtime, so that they can wait on its counts."""

import asyncio
from contextlib import asynccontextmanager

import psutil
import pytest

from mcp_codemode import load_config
from mcp_codemode.common.callers import Identity
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs import worker_limit
from mcp_codemode.runs.subscribers import ClientCallbacks
from tests.lab import body, execute, final_reply, http_client, http_gateway, run_id
from tests.support import gone, until

pytestmark = pytest.mark.usefixtures("compiled")

FOREVER = "import time\ntime.sleep(600)"
PARSED_IN_A_WORKER = "[" * 12 + "]" * 12
EVICTED = "session 's' was lost (the gateway needed its worker for another run, at the limit of http.maxWorkers)"


def worker_processes(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        try:
            if "worker" in child.cmdline() and "native" in child.cmdline() and not gone(child):
                found.append(child)
        except psutil.NoSuchProcess:
            pass
    return found


class Team:
    def __init__(self, runtime):
        self.runtime = runtime
        self.workers = runtime.callers.workers
        self.tasks = []

    def start(self, name, code, session="", resume="", dry_run=False):
        caller = self.runtime.callers.get(Identity(f"http:{name}"))
        request = self.runtime.runs.execute(caller, ClientCallbacks(), code, session, resume, dry_run=dry_run)
        self.tasks.append(asyncio.create_task(request))
        return self.tasks[-1]

    async def value(self, *args, **options):
        reply = await self.start(*args, **options)
        assert reply.ok, reply.error
        return reply.shown

    async def reaches(self, in_use, waiting):
        await until(lambda: (self.workers.in_use, self.workers.waiting) == (in_use, waiting))


@asynccontextmanager
async def team_of(lab, max_workers, http=None, **settings):
    callers = {str(name): {"token": f"token-of-the-caller-{name}"} for name in [*"abcde", *range(30)]}
    path = lab.config(
        {"lab": lab.server(shared=True)},
        http={"callers": callers, "maxWorkers": max_workers, **(http or {})},
        **settings,
    )
    async with GatewayRuntime(load_config(path).model_copy(update={"is_for_http": True})) as runtime:
        await runtime.sandbox.ready()
        await runtime.upstreams.connected(["lab"])
        team = Team(runtime)
        try:
            yield team
        finally:
            for task in team.tasks:
                task.cancel()
            await asyncio.wait(team.tasks)


async def test_120_runs_of_30_callers_never_have_more_processes_than_the_limit(lab):
    earlier = set(worker_processes())
    async with team_of(lab, 4) as team:
        runs = []
        for n in range(120):
            code = f"tools.lab.nap(0.01)\n{PARSED_IN_A_WORKER if n % 40 == 0 else ''}\n{n}"
            runs.append(team.start(n // 4, code, session="s" if n % 20 == 0 else ""))
        counts = set()

        def have_ended():
            counts.add(len(set(worker_processes()) - earlier))
            return all(run.done() for run in runs)

        await until(have_ended, 100)
        assert [run.result().shown for run in runs] == [str(n) for n in range(120)]
        assert 3 <= max(counts) <= 4


async def test_a_caller_with_many_runs_leaves_room_and_is_served_after_one_with_none(lab):
    async with team_of(lab, 5) as team:
        oldest = team.start("a", FOREVER)
        await team.reaches(in_use=1, waiting=0)
        for _ in range(5):
            team.start("a", FOREVER)
        await team.reaches(in_use=3, waiting=3)
        assert await team.value("b", "1") == "1"
        team.start("b", FOREVER)
        await team.reaches(in_use=4, waiting=3)

        cancelled = team.start("c", "tools.lab.write('never')")
        await team.reaches(in_use=4, waiting=4)
        cancelled.cancel()
        await team.reaches(in_use=4, waiting=3)

        last = team.start("d", "tools.lab.write('last')")
        await team.reaches(in_use=4, waiting=4)
        oldest.cancel()
        assert (await last).ok
    assert lab.items() == ["last"]


async def test_callers_take_turns_at_one_worker_which_also_does_for_a_parser_and_a_rehearsal(lab):
    async with team_of(lab, 2) as team:
        first = team.start("a", FOREVER)
        await team.reaches(in_use=1, waiting=0)
        queued = []
        for name in "aaabb":
            queued.append(team.start(name, f"tools.lab.write('{name}', seconds={len(queued) / 1000})"))
            await team.reaches(in_use=1, waiting=len(queued))
        first.cancel()
        await asyncio.gather(*queued)
        assert "".join(lab.items()) == "babaa"

        await team.value("a", "x = 7", session="s")
        dry = await team.start("a", f"{PARSED_IN_A_WORKER}\ntools.lab.put(x)", session="s", dry_run=True)
        await team.value("a", "", session="s", resume=dry.run_id)
        assert lab.items("put") == [7]


async def test_the_caller_with_most_sessions_loses_the_longest_idle_and_is_told_why(lab):
    async with team_of(lab, 4) as team:
        for name, session in [("b", "s"), ("a", "s"), ("a", "t")]:
            await team.value(name, "x = 1", session=session)
        assert (team.workers.in_use, team.workers.limit) == (3, 4)
        assert await team.value("c", "2") == "2"
        assert [await team.value("b", "x", session="s"), await team.value("a", "x", session="t")] == ["1", "1"]
        assert (await team.start("a", "x", session="s")).error.startswith(f"Not run: {EVICTED} and is now empty")


async def test_a_session_outlasts_a_short_wait_and_another_callers_extra_runs(lab, monkeypatch):
    async with team_of(lab, 5) as team:
        for name in "bcd":
            await team.value(name, "x = 1", session="s")
        running = team.start("a", FOREVER)
        await team.reaches(in_use=4, waiting=0)
        monkeypatch.setattr(worker_limit, "EVICTION_SECONDS", 0)
        extra = team.start("a", "2")
        await team.reaches(in_use=4, waiting=1)
        monkeypatch.setattr(worker_limit, "EVICTION_SECONDS", 600)
        brief = team.start("e", "3")
        await team.reaches(in_use=4, waiting=2)
        assert await team.value("b", "x", session="s") == "1"
        extra.cancel()
        running.cancel()
        assert (await brief).shown == "3"
        assert [await team.value(name, "x", session="s") for name in "bcd"] == ["1"] * 3

        team.start("a", FOREVER)
        await team.reaches(in_use=4, waiting=0)
        monkeypatch.setattr(worker_limit, "EVICTION_SECONDS", 0.01)
        assert await team.value("e", "4") == "4"
        assert EVICTED in (await team.start("b", "x", session="s")).error


async def test_a_script_that_is_refused_before_it_runs_costs_no_session(lab):
    async with team_of(lab, 2) as team:
        await team.value("b", "y = 1", session="s")
        await team.value("a", "x = 1", session="s")
        assert EVICTED in (await team.start("b", "y", session="s")).error
        for session in ("", "t"):
            assert "never closed" in (await team.start("b", "print((", session=session)).error
            assert "nosuch" in (await team.start("b", "tools.lab.nosuch()", session=session)).error
        assert await team.value("a", "x", session="s") == "1"


async def test_a_shutdown_refuses_the_runs_in_every_queue_while_another_still_runs(lab):
    async with team_of(lab, 2, http={"maxRuns": 2}) as team:
        running = team.start("a", f"tools.lab.write('running')\n{FOREVER}", session="s")
        await until(lab.items)
        for_session = team.start("a", "tools.lab.write(1)", session="s")
        for_slot = team.start("a", "tools.lab.write(2)")
        for_worker = team.start("b", "tools.lab.write(3)")
        await team.reaches(in_use=1, waiting=1)
        team.tasks.append(asyncio.create_task(team.runtime.runs.close(grace_seconds=600)))
        for reply in await asyncio.gather(for_session, for_slot, for_worker):
            assert reply.error.startswith("The gateway is shutting down. Nothing ran")
        assert not running.done()
    assert lab.items() == ["running"]


async def test_a_caller_can_stop_the_queued_runs_that_fill_their_slots_and_their_queue(lab, monkeypatch):
    async with team_of(lab, 2, http={"maxRuns": 1, "maxQueued": 1}) as team:
        team.start("b", FOREVER)
        await team.reaches(in_use=1, waiting=0)
        queued = [team.start("a", f"tools.lab.write({n})") for n in range(2)]
        await team.reaches(in_use=1, waiting=1)
        assert (await team.start("a", "1")).error.startswith("Busy: you have 2 runs")
        with monkeypatch.context() as patch:
            patch.setattr(worker_limit, "LOAN_SECONDS", 0.2)
            assert "only for listing and stopping" in (await team.start("a", f"list_runs()\n{FOREVER}")).error
        await team.value("a", "[stop_run(run.run_id) for run in list_runs() if run.status == 'running']")
        assert [(await run).error.startswith("The run was stopped") for run in queued] == [True, True]


async def test_the_spare_worker_is_taken_back_from_a_script_that_stays(lab, monkeypatch):
    monkeypatch.setattr(worker_limit, "LOAN_SECONDS", 0.2)
    async with team_of(lab, 2) as team:
        team.start("a", FOREVER)
        await team.reaches(in_use=1, waiting=0)
        assert "only for listing and stopping runs" in (await team.start("a", f"list_runs()\n{FOREVER}")).error
        assert team.workers.in_use == 1


async def test_a_run_that_started_late_answers_in_time_though_the_config_has_no_background(lab, monkeypatch):
    monkeypatch.setattr("mcp_codemode.runs.waiter.LINGER_SECONDS", 0)
    async with team_of(lab, 2, limits={"runSeconds": 3}) as team:
        first = team.start("a", FOREVER)
        await team.reaches(in_use=1, waiting=0)
        late = team.start("b", FOREVER)
        await team.reaches(in_use=1, waiting=1)
        await asyncio.wait([late], timeout=0.5)
        first.cancel()
        assert (await late).running


async def test_over_http_a_full_gateway_says_busy_and_still_lists_stops_and_calls_directly(lab):
    limits = {"runSeconds": 1, "jobSeconds": 600}
    with http_gateway(lab.config(http={"maxWorkers": 2}, limits=limits, direct=["lab.get"])) as process:
        async with http_client(process.url) as client:

            async def finish(code, **arguments):
                text = (await client.call_tool("execute_code", {"code": code, **arguments})).content[0].text
                return await final_reply(client, text)

            failed = run_id(await finish("tools.lab.write(1)\n1 / 0"))
            job = run_id(await execute(client, FOREVER, fails=True))
            fixed = "tools.lab.write(1)\ntools.lab.write(2)"
            assert (await execute(client, fixed, resume=failed, fails=True)).startswith("Busy")
            assert lab.items() == [1]

            [direct] = [tool.name for tool in (await client.list_tools()).tools if tool.name != "execute_code"]
            assert not (await client.call_tool(direct, {"id": 1})).is_error
            listing = "runs = list_runs()\n[run['run_id'] for run in runs if run['status'] == 'running']"
            assert body(await finish(listing, session="s")) == f'["{job}"]'
            assert body(await finish(f"stop_run({job!r})")) == f"Run {job} was stopped."
            assert EVICTED in await finish("runs", session="s")

            assert body(await finish(fixed, resume=failed)) == '{"stored":2}'
            assert lab.items() == [1, 2]
            assert len(worker_processes(process.pid)) <= 2


async def test_the_library_has_no_such_limit(lab):
    async with lab.gateway(http={"maxWorkers": 2}) as gateway:
        for name in "abc":
            await gateway.execute("x = 1", session=name)
        assert [(await gateway.execute("x", session=name)).ok for name in "abc"] == [True] * 3
