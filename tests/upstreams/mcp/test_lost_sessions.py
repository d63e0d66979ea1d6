"""A lost session is known by how the server treats the session, never by the words of a refusal."""

import pytest

from tests.upstreams.mcp.servers.web import Web
from tests.upstreams.mcp.support import failure, remote, running, value


@pytest.mark.parametrize("style", ["json", "stream", "sse"])
@pytest.mark.parametrize(("status", "words"), [(400, "That training session is full"), (404, "Session not found")])
async def test_a_refusal_of_one_call_is_shown_and_the_call_is_sent_once(style, status, words):
    refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": words}}
    with Web(style) as web:
        web.faults = [(status, {}, refusal)] * 4
        async with running(remote(web.url)) as upstream:
            error = await failure(upstream, "note")
            web.faults = []
            assert await value(upstream, "echo", {"a": 1}) == {"a": 1}
    assert (words in str(error), error.status, web.calls) == (True, status, ["note", "echo"])


async def test_a_403_that_says_to_slow_down_is_no_lost_session():
    refusal = (403, {"Retry-After": "3"})
    with Web() as web:
        async with running(remote(web.url)) as upstream:
            await value(upstream, "echo", {"a": 1})
            web.faults, web.busy = [refusal], {"tools/list": [refusal]}
            error = await failure(upstream, "note")
    assert (error.status, web.busy) == (403, {"tools/list": [refusal]})
