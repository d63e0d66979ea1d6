"""The experiments: each one's fixture, the published result that it stands beside, and how to run it."""

import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tokens import fixtures, tasks
from benchmarks.tokens.conversation import Count
from benchmarks.tokens.modes import Costs, Setup, measure, upstream
from benchmarks.tokens.upstreams import graph_api

CHAIN_LENGTHS = list(range(2, 21))
FAN_OUT_WIDTHS = [*range(1, 31), 40, 50, 75, 100]
_SHOP_TOOLS = 4


@dataclass(frozen=True)
class Experiment:
    title: str
    fixture: str
    published: str = "None; added here"
    needs_corpus: bool = False


CHAINS = Experiment(
    "Chains",
    "One tool returns a three-field transfer that names the next one; the task is to add up the amounts.",
    "Patel et al. run chains of 2 to 20; we have no token figure of theirs",
)
FAN_OUT = Experiment(
    "Fan-out",
    "One tool returns a three-field stock row; the question lists the products, and the task is to add up the units.",
    "Patel et al. run 7 to 100, and cross over near 26 calls",
)
TINY = Experiment(
    "8 tiny results",
    "One tool returns a bare integer for each of 8 bins; sum them.",
    "GPT-5.6 study: 2.2 times as much",
)
ROWS = Experiment(
    "8 x 40 order rows",
    "`examples/shop.py`, with four tools: total the refunds in 8 customers' lists of 40 seven-field orders.",
    "GPT-5.6 study: 92.3% less",
)
UNTYPED = Experiment(
    "8 x 40 rows, untyped",
    "The same task on `list_orders` alone with no output schema, so code mode spends a turn looking at two rows.",
)
DOCUMENT = Experiment(
    "50,000-token document",
    "A generated transcript is read from one server and stored in another, which returns its checksum. "
    "`direct` is not tried, since it cuts a result at `outputChars`.",
    "Anthropic: 150,000 to 2,000, 98.7% less",
)
ONE_CALL = Experiment("One call", "The status of one order, from the shop's four tools.")
READING = Experiment(
    "3 steps, each read", "Three short help pages, where only the model can tell from each page which to open next."
)
FLOODS = {
    128: Experiment(
        "128 schemas",
        "The one-call task, with the shop's tools among a seeded sample of 124 from the Toucan catalog.",
        "Patel et al. flood with 128; we have no token figure of theirs",
        needs_corpus=True,
    ),
    5155: Experiment(
        "5,155 schemas",
        "The same, among 5,151 of Toucan's tools, which one server lists. At this size and the next, "
        "the JSON figure is a count only: a model may well refuse so long a request.",
        "None at this size",
        needs_corpus=True,
    ),
}
ENDPOINTS = Experiment(
    "11,422 endpoints",
    "Two dependent GETs to a loopback stand-in for Microsoft Graph. JSON calling gets each operation's summary and "
    "parameter types but no body schemas, so its figure is a lower bound.",
    "Cloudflare: about 2,500 endpoints in about 1,000 tokens of definitions",
    needs_corpus=True,
)
SINGLES = [TINY, ROWS, UNTYPED, DOCUMENT, ONE_CALL, READING, *FLOODS.values(), ENDPOINTS]
"""Those with one figure, where chains and fan-out have a series."""

Results = dict[Experiment, list[Costs]]


async def run(count: Count, corpus: Path | None) -> AsyncIterator[tuple[Experiment, list[Costs]]]:
    """Each experiment as it finishes. Those that need the corpus are left out without it."""
    for experiment, name, server, work in [
        (CHAINS, "ledger", "ledger", [tasks.chain(length) for length in CHAIN_LENGTHS]),
        (FAN_OUT, "stock", "stock", [tasks.fan_out(width) for width in FAN_OUT_WIDTHS]),
        (TINY, "bins", "bins", [tasks.tiny_results()]),
        (ROWS, "shop", "shop", [tasks.order_rows()]),
        (UNTYPED, "shop", "untyped", [tasks.untyped_order_rows()]),
        (ONE_CALL, "shop", "shop", [tasks.one_call()]),
        (READING, "pages", "pages", [tasks.reading()]),
    ]:
        yield experiment, await measure(Setup({name: upstream(server)}), work, count)

    with tempfile.TemporaryDirectory() as folder:
        text = fixtures.transcript(50_000, count)
        Path(folder, "meeting").write_text(text, encoding="utf-8")
        setup = Setup({"drive": upstream("drive", folder), "crm": upstream("crm")}, try_direct=False)
        yield DOCUMENT, await measure(setup, [tasks.move_document(text)], count)

    if corpus is None:
        return
    for size, experiment in FLOODS.items():
        others = upstream("flood", corpus / "catalogs/toucan.json.gz", size - _SHOP_TOOLS)
        yield experiment, await measure(Setup({"shop": upstream("shop"), "others": others}), [tasks.one_call()], count)

    with graph_api() as url:
        spec = corpus / "openapi/microsoft-graph.json.gz"
        setup = Setup({"graph": upstream("bridge", spec, url)}, {"graph": {"spec": str(spec), "baseUrl": url}})
        yield ENDPOINTS, await measure(setup, [tasks.colleagues()], count)
