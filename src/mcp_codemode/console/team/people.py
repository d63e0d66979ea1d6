"""The People page, where an admin sees who has used the gateway, and removes them or lets them back in."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.common.callers import short_id
from mcp_codemode.console.rendering import form_of, page_of
from mcp_codemode.console.team.state import TeamConsoleState, team_console_of

PAGE_PEOPLE = 100


async def show_people(request: Request) -> Response:
    console = team_console_of(request)
    console.require_admin()
    word = request.query_params.get("q", "").strip()
    rows = []
    for name, person in (await console.team.people.all()).items():
        if word.casefold() in f"{name} {person.display_name}".casefold():
            rows.append((name, short_id(name), person))
    rows.sort(key=lambda row: (row[2].display_name or row[0]).casefold())
    return await console.render(request, "team/people.html", word=word, page=page_of(rows, request, PAGE_PEOPLE))


async def remove_person(request: Request) -> Response:
    """The first request asks whether the admin is sure, and the second has `confirmed`."""
    console = team_console_of(request)
    console.require_admin()
    form = await form_of(request)
    name = await _named_in(form, console)
    if name == console.viewer.name:
        raise HTTPException(409, "You cannot remove yourself, since you could not undo that. Another admin can.")
    if "confirmed" not in form:
        return await console.render(request, "team/remove.html", name=name, id=short_id(name))

    async def change() -> None:
        await console.team.remove(name, by=console.viewer.identity)
        await console.sessions.end_all_of(name)

    return await console.revoke(request, change, {"person": short_id(name), "confirmed": "1"}, "people?done=removed")


async def restore_person(request: Request) -> Response:
    console = team_console_of(request)
    console.require_admin()
    await console.team.restore(await _named_in(await form_of(request), console), by=console.viewer.identity)
    return console.redirect("people?done=restored")


async def _named_in(form: dict[str, str], console: TeamConsoleState) -> str:
    """A form has the digest of a name, since a browser would rewrite some characters of the name itself."""
    for name in await console.team.people.all():
        if short_id(name) == form.get("person"):
            return name
    raise HTTPException(404, "Nobody with that id has used this gateway.")
