"""A team's gateway on a Redis whose replica lags, and is then promoted."""

import asyncio
import html
import re

import pytest

from mcp_codemode.common.errors import UnconfirmedChange
from mcp_codemode.store.team.redis import RedisTeamStore
from tests.lab import execute
from tests.redis_server import HostedRedis
from tests.team.deployment import Deployment, link_in
from tests.team.servers import stdio_entry


def repeat_form(response):
    """The address and the fields of the button on the page for an unconfirmed change."""
    assert response.status_code == 503 and "only 0 of 1 replicas confirmed" in response.text, response.text
    path = re.search(r'action="/console/([^"]+)" id="repeat"', response.text)[1]
    fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text)
    return path, {name: html.unescape(value) for name, value in fields}


async def test_access_is_taken_away_at_once_and_reported_as_done_only_when_the_replica_has_that(tmp_path):
    with HostedRedis(tmp_path) as redis, Deployment(tmp_path) as team:
        servers = {"mail": stdio_entry(tmp_path / "log", env={"TOKEN": "${caller:MAIL}"})}
        team.start(servers, store=redis.restricted_url, policy={"ask": ["mail.remember"]})
        async with team.visitor("ann") as ann, team.visitor("lea") as lea, team.host("ann") as host:
            await ann.store("mail", "MAIL", "anns-secret-3k8d")
            run = asyncio.create_task(execute(host, "await tools.mail.remember(text='a')"))
            await ann.answer(await ann.next_question(), "always")
            await run
            allowance = re.search(r'name="key" value="([^"]+)"', await ann.page("approvals"))[1]
            assert team.status(team.token("bob")) == 200
            leas_cookies = dict(lea.cookies)

            async def assert_all_is_taken_away():
                assert team.status(team.token("bob")) == 403
                assert "mail.remember" not in await ann.page("approvals")
                assert link_in(await team.error("ann", "await tools.mail.whoami()"))
                async with team.visitor() as copy:
                    copy.cookies.update(leas_cookies)
                    assert (await copy.get("accounts")).status_code == 303

            redis.lag()
            async with team.visitor("oli") as oli:  # A sign-in does not wait for the replica.
                changes = [
                    (oli, "people/remove", {"person": team.person_id("bob"), "confirmed": "1"}),
                    (ann, "take-back", {"key": allowance}),
                    (ann, "accounts/secret", {"server": "mail", "name": "MAIL", "delete": "1"}),
                    (lea, "sign-out", {}),
                ]

                async def post_all(posts):
                    return await asyncio.gather(*(visitor.post(path, data=form) for visitor, path, form in posts))

                pages = await post_all(changes)
                await assert_all_is_taken_away()
                assert not lea.cookies
                repeats = [(change[0], *repeat_form(page)) for change, page in zip(changes, pages, strict=True)]
                assert [repeat_form(page) for page in await post_all(repeats)] == [each[1:] for each in repeats]

            redis.promote()
            redis.follow()
            assert team.status(team.token("bob")) == 200
            async with team.visitor("oli") as oli:
                repeats[0] = (oli, *repeats[0][1:])
                for _ in range(2):  # The first may find its connection at the former primary.
                    pages = await post_all(repeats)
                assert [page.status_code for page in pages] == [303] * 4
            redis.primary.kill()
            redis.promote()
            await assert_all_is_taken_away()


@pytest.mark.parametrize("former_primary", ["dead", "a replica"])
async def test_a_new_primary_does_not_confirm_a_change_that_it_never_got(tmp_path, former_primary):
    with HostedRedis(tmp_path) as redis:
        store = RedisTeamStore(redis.url)
        async with store.confirming():
            await store.put("space", "key", b"value")
        redis.lag()
        with pytest.raises(UnconfirmedChange):
            async with store.confirming():
                await store.put("space", "key", None)
                redis.promote()
                if former_primary == "dead":
                    redis.replica.kill()
                else:
                    redis.follow()
        assert await store.get("space", ["key"]) == [b"value"]
        await store.close()
