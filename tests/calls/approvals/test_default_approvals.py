"""Who is asked about a destructive tool, with `policy.approvals` left out and with it named."""

import asyncio
import json

import pytest
from mcp import Client

from mcp_codemode import load_config
from mcp_codemode.calls.approvals import approver
from mcp_codemode.calls.approvals.store import ApprovalStore, store_path
from mcp_codemode.calls.policy import PolicyRules
from mcp_codemode.config.models import Policy
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server.adapter import McpAdapter
from tests.calls.approvals.test_approvals import answer_on_the_board, waiting_question
from tests.lab import ERAS, cli, execute, http_client, http_gateway, run_id, stdio_client

WRITE_THEN_WIPE = "tools.lab.write(1)\ntools.lab.wipe(2)"


@pytest.mark.parametrize("era", ERAS)
async def test_in_a_host_with_no_form_the_page_asks_also_for_a_direct_tool(lab, era):
    calls = [("execute_code", {"code": "tools.lab.wipe(1)"}), ("wipe", {"item": 2})]
    async with stdio_client(lab.config(direct=["lab.wipe"]), mode=era) as client:
        for answer, wiped in (("no", []), ("once", [1, 2])):
            for call in calls:
                running = asyncio.create_task(client.call_tool(*call))
                await answer_on_the_board(answer)
                assert (await running).is_error == (answer == "no")
            assert lab.items("wipe") == wiped


async def test_a_host_with_no_form_runs_it_where_the_config_says_host(lab):
    async with stdio_client(lab.config(policy={"approvals": "host", "ask": ["lab.put"]})) as client:
        await execute(client, "tools.lab.wipe(1)")
        assert "this host cannot ask" in await execute(client, "tools.lab.put(1)", fails=True)
    assert (lab.items("wipe"), lab.items("put")) == ([1], [])


async def test_a_direct_tool_whose_question_nobody_sees_says_so_before_the_host_gives_up(lab, monkeypatch):
    monkeypatch.setattr(approver, "UNSEEN_SECONDS", 1)
    async with GatewayRuntime(load_config(lab.config(direct=["lab.wipe"]))) as runtime, ApprovalStore() as board:
        runtime.approvals.opens_browser = False
        async with Client(McpAdapter(runtime, lambda _: runtime.caller(), shared=False).server) as client:
            unseen = await client.call_tool("wipe", {"item": 1})
            assert unseen.is_error and "`mcp-codemode ui`" in unseen.content[0].text
            assert await board.open_questions() == []

            running = asyncio.create_task(client.call_tool("wipe", {"item": 2}))
            await waiting_question()
            await board.note_open_tab()
            assert not (await asyncio.wait([running], timeout=1.5))[0]
            await answer_on_the_board("once")
            await running
    assert lab.items("wipe") == [2]


@pytest.mark.parametrize(
    ("policy", "advice", "mended"),
    [
        ({}, "add the tool to codemode.policy.trust", {"trust": ["lab.wipe"]}),
        ({"ask": ["lab.wipe"]}, "out of codemode.policy.ask (and add it to codemode.policy.trust", {"trust": ["*"]}),
        ({}, 'set codemode.policy.approvals to "page"', {"approvals": "page"}),
        ({}, "no `approve` callback", {}),
    ],
)
async def test_a_library_with_no_callback_refuses_at_once_and_its_advice_works(lab, policy, advice, mended):
    async def agree(_):
        return True

    async with lab.gateway(policy=policy) as gateway:
        refused = await gateway.execute(WRITE_THEN_WIPE)
    assert [call.outcome for call in refused.calls] == ["ok", "denied"]
    assert advice in refused.text
    assert not store_path().exists()

    async with lab.gateway(approve=None if mended else agree, policy=mended) as gateway:
        running = asyncio.create_task(gateway.execute("", resume=refused.run_id))
        if "approvals" in mended:
            await answer_on_the_board("once")
        assert (await running).ok
    assert (lab.items(), lab.items("wipe")) == ([1], [2])


async def test_a_saved_script_is_no_way_round_the_refusal(lab):
    (lab.folder / "saved").mkdir()
    (lab.folder / "saved/tidy.py").write_text('async def tidy():\n    """Tidy."""\n    await tools.lab.wipe(1)\n')
    async with lab.gateway() as gateway:
        assert "no `approve` callback" in (await gateway.execute("tools.saved.tidy()")).text
    assert lab.items("wipe") == []


def test_run_with_no_terminal_runs_a_destructive_tool_but_none_under_ask(lab):
    config = lab.config(policy={"ask": ["lab.put"]}, auditLog="audit.jsonl")
    done = cli("run", "--config", config, "-c", "tools.lab.wipe(1)\ntools.lab.put(2)")
    assert (done.returncode, lab.items("wipe"), lab.items("put")) == (1, [1], [])
    assert "there is no terminal to ask in" in done.stdout
    audit = map(json.loads, (lab.folder / "audit.jsonl").read_text().splitlines())
    assert [line["decision"] for line in audit] == ["allowed", "unapproved"]

    assert cli("run", "--config", lab.config(), "--resume", run_id(done.stdout)).returncode == 0
    assert (lab.items("wipe"), lab.items("put")) == ([1], [2])


async def test_run_with_no_terminal_waits_for_the_page_where_the_config_says_auto(lab):
    config = lab.config(policy={"approvals": "auto"})
    running = asyncio.create_task(asyncio.to_thread(cli, "run", "--config", config, "-c", "tools.lab.wipe(1)"))
    await answer_on_the_board("no")
    assert ((await running).returncode, lab.items("wipe")) == (1, [])


@pytest.mark.parametrize("gateway", [None, "host", "auto", "page"])
@pytest.mark.parametrize("caller", [None, "host", "auto", "page"])
def test_a_callers_policy_changes_approvals_only_by_naming_a_stricter_value(gateway, caller):
    def policy(approvals):
        return Policy(approvals=approvals) if approvals else Policy(deny=["x.y"])

    is_stricter = (gateway, caller) in [(None, "auto"), (None, "page"), ("host", "auto"), ("host", "page")]
    expected = caller if is_stricter or (gateway, caller) == ("auto", "page") else gateway or "default"
    assert PolicyRules(policy(gateway), policy(caller) or Policy()).approvals == expected


async def test_a_caller_that_is_silent_on_approvals_keeps_the_gateways(lab):
    callers = {"ci": {"token": "a-long-enough-token", "policy": {"deny": ["lab.put"]}}}
    with http_gateway(lab.config(policy={"approvals": "host"}, http={"callers": callers})) as process:
        async with http_client(process.url, "a-long-enough-token") as client:
            await execute(client, "tools.lab.wipe(1)")
    assert lab.items("wipe") == [1]
