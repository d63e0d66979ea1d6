"""The less travelled parts of the protocol, as servers use them."""

import asyncio
import json

import pytest

from tests.lab import body
from tests.support import until
from tests.upstreams.mcp.servers.plain import NAMES
from tests.upstreams.mcp.servers.web import Web
from tests.upstreams.mcp.support import a_call, failure, names, plain, remote, running, value

LOST = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "?"}}


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 422])
async def test_a_session_that_is_forgotten_with_any_status_is_begun_again(status):
    with Web() as web:
        async with running(remote(web.url, headers={"Authorization": "Bearer good"})) as upstream:
            web.session, web.forgotten = "restarted", (status,)
            assert await value(upstream, "note", {"a": 1}) == {"a": 1}
    assert web.calls == ["note"]


@pytest.mark.parametrize("answer", [(500,), (200, {}, LOST)])
async def test_a_refusal_that_proves_less_renews_the_session_and_repeats_no_write(answer):
    with Web() as web:
        async with running(remote(web.url)) as upstream:
            web.session, web.forgotten = "restarted", answer
            assert (await failure(upstream, "note")).outcome == "unknown"
            web.session = "restarted-again"
            assert await value(upstream, "echo", {"a": 1}, repeatable=True) == {"a": 1}
    assert web.calls == ["echo"]


@pytest.mark.parametrize("status", [200, 400, 401, 404])
async def test_words_about_a_session_do_not_end_it(status):
    with Web() as web:
        web.faults = [(status, {}, LOST | {"error": {"code": -32000, "message": "Session not found"}})]
        async with running(remote(web.url, headers={"Authorization": "Bearer good"})) as upstream:
            assert "Session not found" in str(await failure(upstream, "note"))
    assert web.calls == ["note"]


async def test_an_answer_may_come_on_the_get_stream():
    with Web("get") as web:
        async with running(remote(web.url)) as upstream:
            assert await value(upstream, "note", {"a": 1}) == {"a": 1}
            waiting = asyncio.create_task(failure(upstream, "wait"))
            await until(lambda: "wait" in web.calls)
            await value(upstream, "echo")
            web.outbox.put(None)
            assert (await waiting).outcome == "unknown"


async def test_a_listing_is_fetched_again_when_its_time_is_up():
    with Web() as web:
        web.plain.flags = ["ttl"]
        async with running(remote(web.url)) as upstream:
            web.plain.tools.append({"name": "later"})
            await until(lambda: names(upstream) == [*NAMES, "later"])


@pytest.mark.parametrize("flag", ["empty-cursor-goes-on", "empty-cursor-ends"])
async def test_an_empty_cursor_is_followed_without_looping(flag, caplog):
    async with running(plain(flag)) as upstream:
        assert names(upstream) == NAMES
    assert caplog.messages == []


async def test_a_task_is_polled_and_is_cancelled_with_its_call():
    with Web() as web:
        async with running(remote(web.url)) as upstream:
            call = a_call("echo", {"polls": 2})
            call.tool.definition["execution"] = {"taskSupport": "required"}
            assert json.loads((await upstream.call(call)).value) == {"polls": 2}
            call.arguments = {"polls": 10**6}
            endless = asyncio.create_task(upstream.call(call))
            await until(lambda: 2 < web.plain.polls < 10**6)
            endless.cancel()
            await until(lambda: web.plain.cancelled[-1:] == ["task"])


@pytest.mark.parametrize(
    ("text", "structured", "is_unread"),
    [
        ("# Roadmap\n\nWe ship the parser in March.", {"id": "page-7", "bytes": 38}, True),
        (json.dumps([{"title": "Roadmap", "owner": "platform"}]), {"total": 1}, True),
        (json.dumps({"b": "café\nau lait", "a": [1.0, True]}, indent=2), {"a": [1, True], "b": "café\nau lait"}, False),
        ("Plain words", {"content": "Plain words"}, False),
    ],
)
async def test_the_last_line_says_when_text_went_unread(lab, text, structured, is_unread):
    result = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    line = f'{{"jsonrpc":"2.0","id":ID,"result":{json.dumps(result)}}}'
    with Web() as web:
        async with lab.gateway({"web": {"url": web.url}}) as gateway:
            reply = (await gateway.execute(f"_ = await tools.web.say(line={line!r})")).text
            raw = await gateway.execute(
                f"print((await call_tool('web', 'say', {{'line': {line!r}}}, raw=True)).blocks[0])"
            )
    assert reply.endswith("; 1 text block unread: call_tool(..., raw=True).blocks has them]") == is_unread
    assert (body(raw.text), "unread" in raw.text) == (text, False)


@pytest.mark.parametrize(
    ("declared", "is_noted"),
    [({}, True), ({"contentEncoding": "base64"}, False), ({"description": "The image, in Base64"}, False)],
)
async def test_the_last_line_says_when_bytes_went_to_a_text_parameter(lab, declared, is_noted):
    with Web() as web:
        web.plain.tools[0]["inputSchema"]["properties"] = {"content": {"type": "string", **declared}}
        async with lab.gateway({"web": {"url": web.url}}) as gateway:
            text = (await gateway.execute(r"(await tools.web.echo(content=b'\x89PNG'))['content']")).text
    assert body(text) == "iVBORw=="
    assert text.endswith("; web.echo takes text as content, so the bytes were sent as base64]") == is_noted
