"""Redis fails over behind one address. The gateway recovers, and no write goes out twice."""

import asyncio
import itertools
import time
from collections import Counter

import anyio
import pytest

from mcp_codemode.common.errors import StoreError
from mcp_codemode.config.models import Settings
from mcp_codemode.ledger import lease as leases
from mcp_codemode.runs.history import History
from tests.lab import execute, http_client, http_gateway, run_id
from tests.ledger.test_contract import claim, owner
from tests.ledger.test_never_twice import HELD, cut_off, writes
from tests.redis_server import HostedRedis
from tests.support import until

SERVICE_BACK_SECONDS = 10
"""The promise under test, from the death of the primary."""


@pytest.fixture
def hosted(tmp_path):
    with HostedRedis(tmp_path) as redis:
        yield redis


@pytest.fixture(params=["url", "restricted_url"], ids=["all commands", "no dangerous ones"])
def url(request, hosted):
    return getattr(hosted, request.param)


@pytest.fixture
async def history(url):
    history = History(Settings(store=url))
    yield history
    await history.close()


async def ended_run(lineages, name, claims=1):
    lease = await lineages.begin(owner(name), seed=7)
    for tick in range(1, claims + 1):
        await lease.claim(claim(tick), with_other_writes=False)
    await lease.release(watched=False, drop_spares=True)


async def test_a_former_primary_that_says_readonly_is_left_with_no_error(world, hosted, url):
    async with world.gateway(store=url) as gateway:
        await asyncio.gather(*(gateway.execute(f"s.w({n})") for n in range(4)))  # This fills the pools.
        hosted.promote()
        hosted.follow()
        failed = await asyncio.gather(*(gateway.execute(writes([name])) for name in "abcd"))
        for name, run in zip("abcd", failed, strict=True):
            assert "not recorded" not in run.text
            assert "1 replayed" in (await gateway.execute(writes([name], ""), resume=run.run_id)).text
    assert Counter(world.written()) == Counter([*range(4), *"abcd"])


async def test_claims_that_the_replica_missed_are_not_repeated_by_another_gateway(world, hosted, url):
    code = f"s.w('first')\ns.get('lag')\n{HELD}"
    async with world.gateway(store=url) as gateway:
        world.plan("hold", "lag", "gate")
        running = asyncio.create_task(gateway.execute(code))
        await until(world.reads)
        hosted.lag()
        world.let_go("lag")
        await until(lambda: "gate" in world.reads())
        running.cancel()
        await asyncio.wait([running])
        world.let_go("gate")
    hosted.primary.kill()
    hosted.promote()
    async with world.gateway(store=url) as other:
        retry = await other.execute(code)
        resume = await other.execute(code, resume=retry.run_id)
    assert "was cut off after it had written" in retry.text and "cannot be resumed" in resume.text
    assert world.written() == ["first", "a"]


async def test_a_first_write_is_not_sent_until_a_connected_replica_has_its_claim(world, hosted, url, impatient):
    async with world.gateway(store=url) as gateway:
        hosted.lag()
        assert "only 0 of 1 replicas confirmed" in (await gateway.execute("s.w('a')")).text
        hosted.primary.client.client_kill_filter(_type="replica")
        assert (await gateway.execute("s.w('b')")).ok
    assert world.written() == ["b"]


async def test_a_run_that_the_replica_never_saw_is_unknown_and_its_gateway_catches_a_retry(world, hosted):
    async with world.gateway(store=hosted.url) as gateway:
        hosted.disconnect_replica()
        await cut_off(world, gateway)
        hosted.primary.kill()
        hosted.promote()
        retry = await gateway.execute(HELD)
        assert "was cut off after it had written" in retry.text
        assert "Unknown run" in (await gateway.execute(HELD, resume=retry.run_id)).text
    assert world.written() == ["a"]


async def test_nobody_is_asked_about_a_write_once_the_runs_ledger_is_lost(world, hosted):
    asked = []

    async def approve(calls):
        asked.append(sorted(call.tool for call in calls))
        if len(asked) == 1:
            hosted.primary.kill()
            hosted.promote()
            await asyncio.Event().wait()
        return True

    code = """
import asyncio
async def write(name):
    try:
        await tools.s.w(name)
    except ToolError as error:
        return str(error)
first, read = await asyncio.gather(write('a'), tools.s.get('k'))
[first, await write('b')]"""
    hosted.disconnect_replica()
    async with world.gateway(approve, store=hosted.url, policy={"ask": ["s.w", "s.get"]}) as gateway:
        result = await gateway.execute(code)
    assert ["Not sent: the store has lost this run's list of writes" in text for text in result.value] == [True] * 2
    assert asked == [["s.get", "s.w"], ["s.get"]]
    assert (world.written(), world.reads()) == ([], ["k"])


async def test_a_live_run_goes_on_only_if_the_replica_has_its_claims(hosted, history, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3600)
    complete, incomplete = [await history.lineages.begin(owner(name), seed=7) for name in "ab"]
    for lease in (complete, incomplete):
        await lease.claim(claim(1), with_other_writes=False)
    hosted.lag()
    await incomplete.claim(claim(2), with_other_writes=False)
    hosted.primary.kill()
    hosted.promote()
    complete.renew_with_next_commit()
    await complete.claim(claim(2), with_other_writes=False)
    with pytest.raises(StoreError, match="has lost"):
        await incomplete.claim(claim(3), with_other_writes=False)
    assert [(await history.lineages.find(name)).is_intact for name in "ab"] == [True, False]


@pytest.mark.parametrize("next_step", ["claim", "release"])
async def test_a_stalled_run_does_not_vouch_for_a_resume_that_was_lost(hosted, history, monkeypatch, next_step):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 3600)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.01)
    lineages = history.lineages
    stalled = await lineages.begin(owner("a"), seed=7)
    await stalled.claim(claim(1), with_other_writes=False)
    hosted.disconnect_replica()
    resume, _ = await lineages.take_over(await lineages.find("a"), owner("b"), "a")
    await resume.claim(claim(1, run=2), with_other_writes=False)
    hosted.primary.kill()
    hosted.promote()
    while (await lineages.find("a")).quiet_seconds < 0.02:
        pass
    if next_step == "claim":
        with pytest.raises(StoreError, match="has lost"):
            await stalled.claim(claim(2), with_other_writes=False)
    else:
        await stalled.release(watched=False, drop_spares=True)
    assert not (await lineages.find("a")).is_intact


async def test_a_failover_between_a_resumes_lookup_and_its_lease_refuses_it(hosted, history, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 3600)
    lineages = history.lineages
    dead = await lineages.begin(owner("a"), seed=7)
    await dead.claim(claim(1), with_other_writes=False)
    hosted.lag()
    await dead.claim(claim(2), with_other_writes=False)
    found = await lineages.find("a")
    hosted.primary.kill()
    hosted.promote()
    assert found.is_intact
    assert await lineages.take_over(found, owner("b"), "a") is None


async def test_a_primary_that_was_a_replica_meanwhile_does_not_trust_its_own_lineages(hosted, history):
    lineages = history.lineages
    await ended_run(lineages, "a")
    hosted.disconnect_replica()
    resume, _ = await lineages.take_over(await lineages.find("a"), owner("b"), "a")
    await resume.claim(claim(1, run=2), with_other_writes=False)
    await resume.release(watched=False, drop_spares=True)
    hosted.promote()
    hosted.follow()
    hosted.promote()
    lineage = await lineages.find("a")
    assert (lineage.owner.run_id, lineage.is_intact) == ("a", False)


async def test_a_promoted_replica_that_restarts_from_its_file_is_not_trusted(tmp_path):
    with HostedRedis(tmp_path, "--appendonly", "yes") as hosted:
        history = History(Settings(store=hosted.url))
        await ended_run(history.lineages, "a")
        hosted.catch_up()
        hosted.primary.kill()
        hosted.promote()
        await until(lambda: not hosted.primary.client.info()["aof_rewrite_in_progress"])
        hosted.primary.shut_down()
        hosted.primary.start()
        assert not (await history.lineages.find("a")).is_intact
        await history.close()


async def test_a_silent_primary_costs_one_timeout_however_many_connections_it_had(hosted):
    history = History(Settings(store=hosted.url))

    def read_on_many_connections():
        return asyncio.gather(*(history.records.notes("space") for _ in range(20)), return_exceptions=True)

    await read_on_many_connections()
    hosted.address.silent_ports.add(hosted.primary.port)
    hosted.promote()
    with pytest.raises(StoreError, match="Timeout"):
        await history.records.notes("space")
    while (replies := await read_on_many_connections()) != [{}] * 20:
        assert set(map(str, replies)) <= {"Redis is not answering", "{}"}
    await history.close()


class Caller:
    """Writes without a pause, as a model would: each script fails halfway, and is then fixed and resumed."""

    def __init__(self, name):
        self.name = name
        self.finished = []
        """The writes of each script whose resume succeeded, with the times of its start and of that success."""

    async def write(self, client, stop):
        for number in itertools.count():
            if stop.is_set():
                return
            names = [f"{self.name}-{number}-{step}" for step in range(4)]
            started = time.monotonic()
            failed = await execute(client, writes(names[:3]), fails=True)
            resumed = await client.call_tool("execute_code", {"code": writes(names, ""), "resume": run_id(failed)})
            if not resumed.is_error:
                self.finished.append((names, started, time.monotonic()))


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_the_primary_is_killed_under_30_callers_who_are_writing(world, hosted):
    callers = [Caller(f"caller{number}") for number in range(30)]
    tokens = {caller.name: {"token": f"the-token-of-{caller.name}-0123"} for caller in callers}
    config = world.config(server={"shared": True}, store=hosted.restricted_url, http={"callers": tokens})
    stop = asyncio.Event()

    async def connect_and_write(caller):
        async with http_client(gateway.url, tokens[caller.name]["token"]) as client:
            await caller.write(client, stop)

    def recovery_times():
        """When each caller first finished a script and its resume that were both sent after the kill."""
        return [next((end for _, start, end in caller.finished if start > killed), None) for caller in callers]

    with http_gateway(config) as gateway:
        async with anyio.create_task_group() as tasks:
            for caller in callers:
                tasks.start_soon(connect_and_write, caller)
            await until(lambda: all(caller.finished for caller in callers), 120)
            await asyncio.to_thread(hosted.disconnect_replica)  # So the last acknowledged claims are surely lost.
            replicated = len(world.written())
            await until(lambda: len(world.written()) > replicated + 10)
            hosted.primary.kill()
            killed = time.monotonic()
            await asyncio.sleep(1)  # This stands for the time that a provider takes to notice.
            hosted.promote()
            await until(lambda: all(recovery_times()), 60)
            stop.set()

    sent = Counter(world.written())
    assert max(sent.values()) == 1
    assert all(sent[name] for caller in callers for names, _, _ in caller.finished for name in names)
    assert min(recovery_times()) - killed < SERVICE_BACK_SECONDS
