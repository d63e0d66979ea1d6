"""The pages about many runs: the list of runs, and the Savings page."""

from collections import Counter
from datetime import date, timedelta

from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.console.rendering import page_of
from mcp_codemode.console.run_index import RunActivity
from mcp_codemode.console.state import console_of

PAGE_RUNS = 50
CHART_DAYS = 7
TOP_RUNS = 10


async def show_runs(request: Request) -> Response:
    console = console_of(request)
    index = console.runs
    tool = request.query_params.get("tool", "").strip()
    status = request.query_params.get("status", "")
    wrote = bool(request.query_params.get("wrote"))

    waiting = await console.waiting_runs()
    all_runs, faults = await index.all_runs()
    runs = all_runs
    if status:
        wanted = {status, "waiting"} if status == "running" else {status}
        runs = [run for run in runs if await index.status(run, waiting) in wanted]
    if tool or wrote:
        runs = [run for run in runs if _matches(await index.activity(run), tool, wrote)]

    page = page_of(runs, request, PAGE_RUNS)
    rows = [(run, await index.status(run, waiting), await index.activity(run)) for run in page.items]
    filters = {"tool": tool, "status": status, "wrote": wrote}
    return await console.render(
        request, "runs.html", rows=rows, page=page, filters=filters, tools=index.known_tools(all_runs), faults=faults
    )


def _matches(activity: RunActivity, tool: str, wrote: bool) -> bool:
    if wrote and not activity.writes:
        return False
    return any(_normalised(tool) in _normalised(name) for name in activity.tools)


def _normalised(name: str) -> str:
    """A tool's original name and the name that a script uses give the same text."""
    return name.casefold().removeprefix("tools.").replace("-", "_")


async def show_savings(request: Request) -> Response:
    console = console_of(request)
    runs, faults = await console.runs.all_runs()
    ended = [run for run in runs if run.summary.status != "running"]
    saved_by_day: Counter[date] = Counter()
    for run in ended:
        saved_by_day[date.fromtimestamp(run.summary.started)] += run.saved_bytes
    days = [date.today() - timedelta(days=back) for back in reversed(range(CHART_DAYS))]
    with_savings = [run for run in ended if run.saved_bytes]
    with_savings.sort(key=lambda run: -run.saved_bytes)
    return await console.render(
        request,
        "savings.html",
        runs=len(ended),
        calls=sum(run.summary.calls for run in ended),
        fetched=sum(run.summary.fetched_bytes for run in ended),
        replied=sum(run.summary.reply_bytes for run in ended),
        saved=saved_by_day.total(),
        days={day: saved_by_day[day] for day in days},
        top=with_savings[:TOP_RUNS],
        faults=faults,
    )
