from dataclasses import replace

import pytest
from mcp import Client
from mcp.server import MCPServer

from benchmarks.tokens import fixtures, modes, report, tasks, upstreams
from benchmarks.tokens.conversation import Conversation, Cost, ExperimentError, Host, compact, o200k
from benchmarks.tokens.experiments import CHAIN_LENGTHS, CHAINS, FAN_OUT, FAN_OUT_WIDTHS, TINY
from benchmarks.tokens.modes import Costs, Setup, upstream

SEARCHING = replace(tasks.tiny_results(), answer="7", scripts=("7",), tools=("a.find",), fields=("size",))


@pytest.fixture(scope="module")
async def host():
    server = MCPServer("test", instructions="Be brief.", log_level="CRITICAL")
    server.add_tool(upstreams.get_stock)
    server.add_tool(upstreams.count_items)

    @server.tool()
    def execute_code(code: str) -> str:
        return f"{code}\n[run abcdefgh: 1 call, 12.5s]"

    async with Client(server) as client:
        yield await Host.of([client])


def costs(json, code, direct=None):
    return Costs(*(total and Cost(total, 2, 10, 5, total // 2) for total in (json, code, direct)))


async def test_each_turn_pays_for_all_before_it_and_for_its_own_output(host):
    conversation = Conversation(replace(host, preamble=[["tool"]]), "Sum?")
    assert await conversation.turn(("count_items", {"bin": "A"}), ("count_items", {"bin": "B"})) == [
        fixtures.BINS["A"],
        fixtures.BINS["B"],
    ]
    conversation.answer("done")
    sizes = {
        '["tool"]': 1,
        '{"role":"user","content":"Sum?"}': 10,
        '{"role":"assistant","calls":[{"id":1,"name":"count_items","arguments":{"bin":"A"}},'
        '{"id":2,"name":"count_items","arguments":{"bin":"B"}}]}': 100,
        f'{{"role":"tool","id":1,"content":{fixtures.BINS["A"]}}}': 1000,
        f'{{"role":"tool","id":2,"content":{fixtures.BINS["B"]}}}': 10_000,
        '{"role":"assistant","content":"done"}': 100_000,
    }
    assert conversation.cost(sizes.__getitem__) == Cost(
        total=111 + 111_111, turns=2, preamble=1, written=100_100, context=111_111
    )


async def test_definitions_and_instructions_are_counted_but_not_output_schemas(host):
    definitions, instructions = host.preamble
    assert [list(definition) for definition in definitions] == [["name", "description", "parameters"]] * 3
    assert instructions == {"role": "system", "content": "Be brief."}


async def test_a_json_result_is_counted_once_without_indents_or_escapes(host):
    sku, row = next(iter(fixtures.STOCK.items()))
    conversation = Conversation(host, "Stock?")
    await conversation.turn(("get_stock", {"sku": sku}))
    assert compact(conversation.messages[-1]) == (
        f'{{"role":"tool","id":1,"content":{{"sku":"{sku}","warehouse":"{row["warehouse"]}","units":{row["units"]}}}}}'
    )


async def test_a_runs_id_and_time_do_not_move_the_count(host):
    replies = await Conversation(host, "?").turn(("execute_code", {"code": "7"}))
    assert replies == ["7\n[run k3x9q2ab: 1 call, 0.4s]"]


async def test_a_wrong_answer_or_a_failed_call_gives_no_figure(host):
    with pytest.raises(ExperimentError, match="not '-1'"):
        await modes.converse(host, replace(tasks.tiny_results(), answer="-1"), modes.by_calls)
    with pytest.raises(ExperimentError, match="count_items failed"):
        await Conversation(host, "?").turn(("count_items", {"bin": "nowhere"}))


@pytest.mark.parametrize(
    ("search", "turns"), [("tools.a.find() -> Row", 3), ("tools.a.find(key=size)", 3), ("tools.a.find() size: int", 2)]
)
async def test_discovery_is_paid_for_until_the_model_has_seen_every_name(host, search, turns):
    task = replace(SEARCHING, search=search, inspect='Row = {"size": int}')
    messages = (await modes.converse(host, task, modes.by_scripts)).messages
    scripts = [message["calls"][0]["arguments"]["code"] for message in messages if "calls" in message]
    assert scripts == [*[search, task.inspect][: turns - 1], "7"]


@pytest.mark.parametrize(("search", "unseen"), [("tools.a.find_all()", "a.find"), ("tools.a.find()", "size")])
async def test_a_script_may_not_use_what_the_model_never_saw(host, search, unseen):
    with pytest.raises(ExperimentError, match=rf"uses \['{unseen}'\], which the model was never shown"):
        await modes.converse(host, replace(SEARCHING, search=search), modes.by_scripts)


@pytest.mark.parametrize(("code", "expected"), [([9, 9, 9], 1), ([11, 9, 9], 2), ([9, 10, 9], 3), ([9, 9, 11], None)])
def test_the_crossover_is_the_size_from_which_code_mode_always_wins(code, expected):
    assert report.crossover({size: costs(10, total) for size, total in enumerate(code, 1)}) == expected


def test_the_report_shows_losses_and_skips_beside_the_published_figures():
    results = {
        CHAINS: [costs(1000, 250, 2000)] * len(CHAIN_LENGTHS),
        FAN_OUT: [costs(100, 200, 300)] * len(FAN_OUT_WIDTHS),
        TINY: [costs(1000, 1500, 3000)],
    }
    text = report.markdown(results)
    assert "fixed scripts and no model" in text
    assert "| 8 tiny results | 1,000 (2) | 1,500 (2) | **1.50 times as much** | 3,000 (2) | GPT-5.6 study: 2.2" in text
    assert "| 8 tiny results | **1.50 times as much** | **3.00 times as much** | **2.00 times as much** |" in text
    assert "| 20 | 1,000 (2) | 250 (2) | 75.0% less | 2,000 (2) |" in text
    assert "| 128 schemas | skipped: needs `MCP_CODEMODE_CORPUS` |" in text
    assert "Code mode does not become cheaper" in text


@pytest.mark.corpus
async def test_a_chain_takes_one_script_through_the_real_gateway(corpus):
    [measured] = await modes.measure(Setup({"ledger": upstream("ledger")}), [tasks.chain(10)], o200k(corpus))
    assert (measured.json.turns, measured.code.turns, measured.direct.turns) == (11, 2, 11)
    assert measured.code.total < measured.json.total < measured.direct.total
