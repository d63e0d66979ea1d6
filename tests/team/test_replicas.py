"""Two replicas on one Redis: credentials, sessions, approvals by a second person, and removal."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mcp_types as types
import psutil
import pytest

from tests.lab import cli, execute, run_id
from tests.redis_server import RedisServer
from tests.support import until
from tests.team.deployment import Deployment, link_in
from tests.team.servers import logged, sha256, stdio_entry


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with (
        Deployment(folder) as team,
        RedisServer(folder) as redis,
        ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as hook,
    ):
        hook.messages = team.notified = []
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        team.log = folder / "log"
        team.redis = redis
        team.start(
            {
                "crm": stdio_entry(team.log, "${callerDir}"),
                "mail": stdio_entry(folder / "mail", env={"TOKEN": "${caller:MAIL}"}),
            },
            http={"notifyUrl": f"http://127.0.0.1:{hook.server_port}/hook"},
            store=redis.url,
            policy={
                "secondPerson": ["crm.delete_*", "mail.sleep", "mail.remember"],
                "ask": ["crm.remember"],
                "trust": ["*"],
            },
        )
        team.other = team.add_replica()
        yield team
        hook.shutdown()


def deleted(team):
    return [entry["id"] for entry in logged(team.log, "delete")]


async def test_a_secret_entered_at_one_replica_is_used_at_once_by_the_other(team):
    code = "await tools.mail.whoami()"
    assert link_in(await team.error("bob", code, team.other))
    async with team.visitor("bob") as bob:
        for secret in ("first-secret-3k8d", "second-secret-7p2w"):
            await bob.store("mail", "MAIL", secret)
            assert (await team.value("bob", code, team.other))["sha256"] == sha256(secret)
    hashes = [team.redis.client.hgetall(key) for key in team.redis.client.keys("*:team:*")]
    assert "secret-" not in repr(hashes)


async def test_only_another_approvers_yes_sends_the_call(team, monkeypatch):
    forms = []

    async def accept(_, question):
        forms.append(question)
        return types.ElicitResult(action="accept")

    monkeypatch.setenv("MCP_CODEMODE_STATE_DIR", str(team.state))
    team.issuer.set_groups("max", ["leads"])
    async with (
        team.host("max", elicitation_callback=accept) as host,
        team.visitor("max") as caller,
        team.visitor("bob") as colleague,
        team.visitor("oli") as admin,
        team.visitor("lea") as approver,
    ):
        run = asyncio.create_task(execute(host, "await tools.crm.delete_record(id=987654)"))
        question = await approver.next_question(team.other)
        message = (await until(lambda: [each for each in team.notified if each["caller"] == team.caller("max")]))[0]
        assert message["url"] == f"{team.origin}/console/approvals#question-{question[0]}"
        assert message["url"] in message["text"]
        assert "987654" not in json.dumps(message)

        assert await colleague.questions() == []
        assert "late" in (await colleague.answer(question, "once")).headers["location"]
        assert [(await each.answer(question, "once")).status_code for each in (caller, admin)] == [403, 403]
        assert [(await approver.answer(question, answer)).status_code for answer in ("always", "run")] == [403, 403]
        assert "late" in (await approver.answer((question[0], "0" * 64), "once")).headers["location"]
        assert (await asyncio.to_thread(cli, "runs", message["run_id"], "--approve", "--yes")).returncode != 0
        assert (forms, deleted(team), run.done()) == ([], [], False)

        await approver.answer(question, "once", team.other)
        await run
    assert deleted(team) == [987654]
    line = team.audited("crm.delete_record")[-1]
    assert (line["caller"], line["approved_by"]) == (team.caller("max"), team.caller("lea"))
    assert line["approved_by_name"] == "lea@example.com"


async def test_a_dry_runs_list_asks_the_caller_and_the_approver_each_for_their_part(team):
    code = "await tools.crm.remember(text='a')\nfor id in (1, 2):\n    await tools.crm.delete_record(id=id)"
    async with team.host("ann") as host, team.visitor("ann") as ann, team.visitor("lea") as lea:
        listed = await execute(host, code, dry_run=True)
        run = asyncio.create_task(execute(host, "", resume=run_id(listed), fails=True))
        own = await ann.next_question()
        assert await lea.questions() == []
        await ann.answer(own, "once")
        second = await lea.next_question()
        assert "these 2 calls" in await lea.page("approvals")
        await lea.answer(second, "no")
        assert "second person's approval, and was declined" in await run
    assert not {1, 2} & set(deleted(team))
    assert team.audited("crm.remember")[-1]["approved_by"] == team.caller("ann")


async def test_one_approval_of_a_read_does_not_let_a_resume_read_again(team):
    code = "await tools.mail.sleep(seconds=0)\nawait tools.mail.delete_record(id=1)"
    async with team.host("ann") as host, team.visitor("ann") as ann, team.visitor("lea") as lea:
        await ann.store("mail", "MAIL", "anns-secret-5h7j")
        run = asyncio.create_task(execute(host, code, dry_run=True))
        await lea.answer(await lea.next_question(), "once")
        run = asyncio.create_task(execute(host, "", resume=run_id(await run), fails=True))
        await lea.answer(await lea.next_question(), "no")
        assert "declined" in await run
    assert len(logged(team.log.with_name("mail"), "sleep")) == 1
    assert logged(team.log.with_name("mail"), "delete") == []


async def test_an_approver_is_not_asked_about_a_listed_call_that_holds_the_callers_secret(team):
    secret = "anns-secret-5h7j"
    async with team.host("ann") as host, team.visitor("ann") as ann:
        await ann.store("mail", "MAIL", secret)
        listed = await execute(host, f"await tools.mail.remember(text={secret[::-1]!r}[::-1])", dry_run=True)
        assert "approver may not see" in await execute(host, "", resume=run_id(listed), fails=True)


async def test_always_holds_at_every_replica_for_its_caller_alone(team):
    code = "await tools.crm.remember(text='b')"
    async with team.host("bob") as host, team.visitor("bob") as bob, team.visitor("oli") as admin:
        run = asyncio.create_task(execute(host, code))
        await bob.answer(await bob.next_question(team.other), "always", team.other)
        await run
        await team.value("bob", code, team.other)

        async with team.host("ci") as program, team.visitor("ci") as itself:
            run = asyncio.create_task(execute(program, code))
            question = await itself.next_question()
            assert (await itself.answer(question, "once")).status_code == 403
            await admin.answer(question, "once")
            await run
    assert team.audited("crm.remember")[-1]["approved_by"] == team.caller("oli")


async def test_a_caller_cannot_hide_an_argument_from_the_approver_by_storing_it_as_a_secret(team):
    team.issuer.set_groups("sly", ["eng"])
    async with team.visitor("sly") as sly:
        await sly.store("mail", "MAIL", "31415926")
    assert "the approver may not see" in await team.error("sly", "await tools.crm.delete_record(id=31415926)")
    assert 31415926 not in deleted(team)


async def test_a_replica_that_missed_a_removal_ends_what_was_left_when_the_person_is_back(team):
    team.issuer.set_groups("kim", ["eng"])
    before = await team.value("kim", "await tools.crm.whoami()", team.other)
    Path(before["home"], "cookies").touch()
    async with team.visitor("oli") as admin:
        await admin.remove(team.person_id("kim"))
        await admin.post("people/restore", data={"person": team.person_id("kim")})
    after = await team.value("kim", "await tools.crm.whoami()", team.other)
    assert after["pid"] != before["pid"]
    assert not Path(before["home"], "cookies").exists()
    assert (await team.value("kim", "await tools.crm.whoami()", team.other))["pid"] == after["pid"]


def test_the_gateways_own_user_has_no_second_person(team):
    done = cli("run", "--config", team.path, "-c", "await tools.crm.delete_record(id=5)")
    assert "second person" in done.stdout + done.stderr
    assert 5 not in deleted(team)


async def test_removal_at_one_replica_ends_everything_at_the_other(team):
    team.issuer.set_groups("eve", ["eng"])
    token = team.token("eve")
    async with team.visitor("eve") as eve, team.visitor("oli") as admin, team.host("eve", team.other) as host:
        await eve.store("mail", "MAIL", "eves-secret-5t9b")
        process = await team.value("eve", "await tools.crm.whoami()", team.other)
        sleeps = len(logged(team.log, "sleep"))
        run = asyncio.create_task(host.call_tool("execute_code", {"code": "await tools.crm.sleep(seconds=50)"}))
        await until(lambda: len(logged(team.log, "sleep")) > sleeps)

        await admin.remove(team.person_id("eve"))
        assert [team.status(token), team.status(token, team.other)] == [403, 403]
        assert "an admin has removed its caller" in (await run).content[0].text
        await until(lambda: not psutil.pid_exists(process["pid"]) and not Path(process["home"]).exists())
        assert not team.redis.client.keys(f"*:team:*:{team.caller('eve')}")
        assert (await eve.get("accounts")).status_code == 303
        async with team.visitor("eve") as again:
            assert again.signed_in.status_code == 403

        await admin.post("people/restore", data={"person": team.person_id("eve")})
    assert link_in(await team.error("eve", "await tools.mail.whoami()", team.other))


async def test_while_the_store_is_away_known_callers_stay_and_no_other_comes_in(tmp_path):
    with Deployment(tmp_path) as team, RedisServer(tmp_path) as redis:
        team.start({}, store=redis.url)
        assert team.status(team.token("ann")) == 200
        redis.shut_down()
        assert [team.status(team.token("ann")), team.status(team.token("bob"))] == [200, 503]
