import base64
import math
import re

import anyio
import pytest

from mcp_codemode import CodemodeError, Gateway, load_config
from mcp_codemode.common.budgets import FAILURE_CHARS
from tests.lab import body
from tests.support import until

PNG = base64.b64encode(b"\x89PNG" + bytes(200_000)).decode()
IMAGE = "{'type': 'image', 'mimeType': 'image/png', 'data': b'\\x89PNG' + bytes(200_000)}"


def reply(*texts):
    return f"tools.lab.reply(result={{'content': {[{'type': 'text', 'text': text} for text in texts]!r}}})"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("print('a')\n{'b': [1, None]}", 'a\n{"b":[1,null]}'),
        ("print('a')\nreturn 'as it is'", "a\nas it is"),
        ("x = 1", ""),
        ("import sys\nprint('noise', file=sys.stderr)\n1", "1"),
        ("[2**63 + 1, {1}, float('nan')]", "[9223372036854775809,[1],NaN]"),
        ("len(tools.lab.rows(5000))", "5000"),
        (reply('[{"sku":"A"}]') + "[0]['sku']", "A"),
        (f"[{reply('1.10')}, {reply('a', 'b')}, {reply()}]", '["1.10",["a","b"],null]'),
        ("from tools.lab import get\nget(1)['name']", "item 1"),
        (
            "from tools import lab\nasync def main():\n    print(await lab.get(id=2))\nasyncio.run(main())",
            "{'id': 2, 'name': 'item 2'}",
        ),
        ("lab.get(3)['id']", "3"),
        ("call_tool('lab', 'get', {'id': 4}, raw=True).blocks", '["{\\"id\\": 4, \\"name\\": \\"item 4\\"}"]'),
        ("read_resource('lab', list_resources('lab')[0]['uri'])", "wear goggles"),
        ("```python\nprint(1)\n```", "1"),
    ],
)
async def test_the_reply_is_the_output_then_the_value(gateway, code, text):
    result = await gateway.execute(code)
    assert (body(result.text), result.ok) == (text, True)


async def test_the_library_gives_the_value_and_the_calls(gateway):
    result = await gateway.execute("[tools.lab.get(1)['id'], float('nan')]")
    assert result.value[0] == 1 and math.isnan(result.value[1])
    [call] = result.calls
    assert (call.tool, call.arguments, call.result, call.outcome) == (
        "lab.get",
        {"id": 1},
        {"id": 1, "name": "item 1"},
        "ok",
    )
    assert result.text.splitlines()[-1].startswith(f"[run {result.run_id}: 1 call, ")


async def test_a_gateway_that_is_not_open_says_so(lab):
    with pytest.raises(CodemodeError, match="async with"):
        await Gateway(load_config(lab.config())).execute("1")


async def test_an_exception_leaves_the_block_unwrapped(lab):
    with pytest.raises(KeyError):
        async with lab.gateway():
            raise KeyError


async def test_a_failed_lookup_is_a_tool_error_under_try_and_under_gather(gateway):
    calls = "(tools.lab.get(1), tools.lab.fail(), tools.lab.get(3))"
    tried = f"r = []\nfor c in {calls}:\n    try: r.append(await c)\n    except ToolError as e: r.append(e)\n"
    gathered = f"r = await asyncio.gather(*{calls}, return_exceptions=True)\n"
    for code in (tried, gathered):
        result = await gateway.execute(code + "[r[0]['id'], r[1].tool, 'it broke' in str(r[1]), r[2]['id']]")
        assert result.value == [1, "lab.fail", True, 3]
        assert result.text.endswith("; 1 failed]")


async def test_a_failure_shows_the_output_the_line_and_the_ledger(gateway):
    result = await gateway.execute("print('start')\nawait tools.lab.write('order')\n1 / 0")
    assert not result.ok
    assert body(result.text).splitlines()[:4] == [
        "start",
        "line 3: 1 / 0",
        "ZeroDivisionError: division by zero",
        'Completed: lab.write x1 {"item":"order"}',
    ]
    assert f'resume="{result.run_id}"' in result.text


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("tools.lab.write('early')\ntools.lab.find(colour='red')", "color"),
        ("tools.lab.write('early')\n\nx = (", "line 3"),
        ("tools.lab.write('early')\nimport pandas", "standard library"),
        ("const x = await tools.lab.write({item: 'early'});", "Python"),
        ("await asyncio.sleep(0)\ntools.lab.write('early')\nprint('done')", "await"),
        ("", "empty"),
        ("x = 1\n" * 500_000, "limit"),
    ],
    ids=range(7),
)
async def test_a_script_that_cannot_work_sends_nothing(gateway, shared_lab, code, expected):
    result = await gateway.execute(code)
    assert not result.ok
    assert expected in body(result.text)
    assert "early" not in shared_lab.items()


async def test_a_misspelt_path_to_an_allowed_tool_is_refused_without_calling_it(gateway, shared_lab):
    assert (await gateway.execute("tools.lab.get(1)")).ok  # The server's tools are listed by now.
    result = await gateway.execute("call_tool('tools.lab', 'pid', {})")
    assert "nothing was sent" in result.text
    assert shared_lab.calls("pid") == []


async def test_a_wrong_key_shows_the_keys_that_were_there(gateway):
    result = await gateway.execute("r = tools.lab.echo(**{'hi' + 'ts': [1]})\nr['items']")
    assert "hits" in result.text.partition("KeyError")[2]


async def test_a_script_that_made_calls_and_printed_nothing_is_told_so(gateway):
    assert "printed nothing" in (await gateway.execute("x = tools.lab.get(1)")).text


async def test_long_output_keeps_head_and_tail_and_recall_has_the_rest(gateway):
    result = await gateway.execute("print('first')\ntools.lab.rows(5000)")
    text = body(result.text)
    assert result.ok and len(text) <= 20_000
    assert text.startswith('first\n[{"id":0') and text.endswith('"row number 4999"}]')
    assert f"recall({result.run_id!r})" in text
    recalled = await gateway.execute(
        f"r = recall({result.run_id!r})\n[r.output, r.value[2500]['id'], r.calls[0].arguments]"
    )
    assert recalled.value == ["first\n", 2500, {"count": 5000}]


async def test_a_failure_with_everything_oversized_still_has_all_its_parts(gateway):
    code = (
        "print('x' * 100_000)\n"
        "for n in range(300):\n    try: call_tool('lab', 'n' * 90 + str(n), {'a': 'y' * 900})\n"
        "    except ToolError: pass\n"
        "tools.lab.write('kept')\nraise ValueError('z' * 50_000)"
    )
    text = (await gateway.execute(code)).text
    assert len(text) <= FAILURE_CHARS
    assert all(
        part in body(text) for part in ("xxx", "line 6", "ValueError: zzz", "Completed: lab.write x1", "Failed: ")
    )


async def test_a_returned_image_is_a_block_and_never_text(gateway):
    result = await gateway.execute(f"image = tools.lab.reply(result={{'content': [{IMAGE}]}})\n{{'chart': image}}")
    assert [(item.mime_type, item.data) for item in result.media] == [("image/png", PNG)]
    assert len(result.text) < 150


async def test_media_beside_structured_content_is_noted_and_reachable(gateway):
    arguments = f"{{'result': {{'content': [{IMAGE}], 'structuredContent': {{'n': 1}}}}}}"
    plain = await gateway.execute(f"call_tool('lab', 'reply', {arguments})")
    raw = await gateway.execute(f"len(call_tool('lab', 'reply', {arguments}, raw=True).blocks[0].data)")
    assert plain.value == {"n": 1} and "1 media block unread" in plain.text
    assert raw.value == 200_004 and "unread" not in raw.text


async def test_a_stuck_run_blocks_no_other_and_names_its_pending_call(lab):
    results = {}

    async def run(name, code):
        results[name] = await gateway.execute(code)

    async with lab.gateway(limits={"runSeconds": 4}) as gateway, anyio.create_task_group() as tasks:
        tasks.start_soon(run, "stuck", "await tools.lab.nap(600)")
        await until(lambda: lab.calls("nap"))
        await run("quick", "2 + 2")
    assert list(results) == ["quick", "stuck"]
    assert "runSeconds" in results["stuck"].text
    assert 'Outcome unknown: lab.nap x1 {"seconds":600}' in results["stuck"].text


async def test_writes_in_flight_when_a_script_dies_get_their_outcome(gateway):
    result = await gateway.execute("await asyncio.gather(tools.lab.write('slow', seconds=0.5), tools.lab.fail())")
    assert [(call.tool, call.outcome) for call in result.calls] == [("lab.write", "ok"), ("lab.fail", "failed")]


async def test_max_calls_stops_a_script(lab):
    async with lab.gateway(limits={"maxCalls": 3}) as gateway:
        result = await gateway.execute("for n in range(9): tools.lab.write(n)")
    assert "maxCalls" in result.text
    assert lab.items() == [0, 1, 2]


async def test_a_tool_added_by_a_call_is_there_for_the_next_run(gateway):
    await gateway.execute("tools.lab.grow()")
    assert (await gateway.execute("[search_tools('sprout')[0].name, tools.lab.sprout(a=1)]")).value == [
        "sprout",
        {"a": 1},
    ]


async def test_each_cause_has_its_own_count(lab):
    code = "await asyncio.gather(tools.lab.fail(message='HTTP 404'), *(tools.lab.fail(seconds=9) for _ in range(299)))"
    async with lab.gateway({"lab": lab.server(maxConcurrency=1)}) as gateway:
        text = (await gateway.execute(code)).text
    assert re.search(r"Failed: lab.fail x29\d [^;]+\(Not sent: cancelled.\); lab.fail x1 [^;]+\(HTTP 404\)\n", text)


async def test_a_link_in_an_error_is_not_cut(gateway):
    link = "https://example.com/" + "a" * 60
    message = f"{'word ' * 18}{link} and more"
    text = (await gateway.execute(f"try: tools.lab.fail(message={message!r})\nexcept ToolError: pass\n1 / 0")).text
    assert f"{link} …)" in text


async def test_causes_and_tools_that_do_not_fit_are_counted(gateway):
    failures = "for n in range(9):\n    try: tools.lab.fail(message=f'no row {n}')\n    except ToolError: pass\n1 / 0"
    assert "; lab.fail x5 (5 other causes)\n" in (await gateway.execute(failures)).text
    tools = "for n in range(300):\n    try: call_tool('lab', f'tool_{n}')\n    except ToolError: pass\n1 / 0"
    text = (await gateway.execute(tools)).text
    assert text.count(" x1;") + int(re.search(r"(\d+) more calls not listed", text)[1]) == 300
