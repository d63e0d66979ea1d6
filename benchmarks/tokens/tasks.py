"""Each task as a flawless model would do it in either mode. Its right answer comes straight from the fixture."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.tokens import fixtures
from examples import shop

Turn = Callable[..., Awaitable[list[Any]]]


@dataclass(frozen=True)
class Task:
    question: str
    answer: str
    by_calls: Callable[[Turn], Awaitable[object]]
    """JSON calling. Independent calls share a turn, and the model's own arithmetic is free and never wrong."""
    scripts: tuple[str, ...]
    """Code mode, a turn each. The last one prints the answer."""
    tools: tuple[str, ...]
    fields: tuple[str, ...] = ()
    """With `tools`, what the scripts name. The model must have been shown all of it first."""
    search: str = ""
    """The discovery script for when a tool is unseen."""
    inspect: str = ""
    """The discovery script for when a field of a result is still unseen."""


def chain(length: int) -> Task:
    transfers = list(fixtures.TRANSFERS.values())[:length]
    first = transfers[0]["id"]

    async def by_calls(turn: Turn) -> int:
        current, total = first, 0
        for _ in range(length):
            [transfer] = await turn(("get_transfer", {"id": current}))
            current, total = transfer["next_id"], total + transfer["amount"]
        return total

    script = f"""\
current, total = "{first}", 0
for _ in range({length}):
    transfer = await tools.ledger.get_transfer(id=current)
    current, total = transfer["next_id"], total + transfer["amount"]
print(total)"""
    question = f"Follow {length} transfers, starting with {first}. What do their amounts add up to?"
    answer = str(sum(transfer["amount"] for transfer in transfers))
    return Task(question, answer, by_calls, (script,), ("ledger.get_transfer",), ("next_id", "amount"))


def fan_out(width: int) -> Task:
    skus = list(fixtures.STOCK)[:width]

    async def by_calls(turn: Turn) -> int:
        return sum(row["units"] for row in await turn(*(("get_stock", {"sku": sku}) for sku in skus)))

    script = f"""\
skus = {json.dumps(skus)}
rows = await asyncio.gather(*(tools.stock.get_stock(sku=sku) for sku in skus))
print(sum(row["units"] for row in rows))"""
    question = f"How many units do we hold in all of {', '.join(skus)}?"
    answer = str(sum(fixtures.STOCK[sku]["units"] for sku in skus))
    return Task(question, answer, by_calls, (script,), ("stock.get_stock",), ("units",))


def tiny_results() -> Task:
    bins = list(fixtures.BINS)

    async def by_calls(turn: Turn) -> int:
        return sum(await turn(*(("count_items", {"bin": name}) for name in bins)))

    script = f"""\
counts = await asyncio.gather(*(tools.bins.count_items(bin=name) for name in {json.dumps(bins)}))
print(sum(counts))"""
    question = f"How many items are in bins {', '.join(bins)} together?"
    return Task(question, str(sum(fixtures.BINS.values())), by_calls, (script,), ("bins.count_items",))


def order_rows() -> Task:
    customers = list(shop.CUSTOMERS)

    async def by_calls(turn: Turn) -> int:
        lists = await turn(*(("list_orders", {"customer_id": customer}) for customer in customers))
        return sum(order["total_cents"] for orders in lists for order in orders if order["status"] == "refunded")

    script = f"""\
customers = {json.dumps(customers)}
lists = await asyncio.gather(*(tools.shop.list_orders(customer_id=c) for c in customers))
print(sum(o["total_cents"] for orders in lists for o in orders if o["status"] == "refunded"))"""
    question = f"How many cents were refunded to customers {', '.join(customers)} in all?"
    answer = str(sum(order.total_cents for order in shop.ORDERS.values() if order.status == "refunded"))
    inspect = 'print(describe_tool("shop.list_orders"))'
    return Task(
        question, answer, by_calls, (script,), ("shop.list_orders",), ("total_cents", "status"), inspect=inspect
    )


def untyped_order_rows() -> Task:
    return replace(order_rows(), inspect='print((await tools.shop.list_orders(customer_id="c1"))[:2])')


def one_call() -> Task:
    async def by_calls(turn: Turn) -> str:
        [order] = await turn(("get_order", {"order_id": "o17"}))
        return order["status"]

    script = 'order = await tools.shop.get_order(order_id="o17")\nprint(order["status"])'
    return Task(
        "What is the status of order o17?",
        shop.ORDERS["o17"].status,
        by_calls,
        (script,),
        tools=("shop.get_order",),
        fields=("status",),
        search='print(search_tools("get an order by id"))',
        inspect='print(describe_tool("shop.get_order"))',
    )


def reading() -> Task:
    """Only the model can tell from one page's prose which to open next, so a script can take just one step."""

    async def by_calls(turn: Turn) -> str:
        for name in fixtures.PAGES:
            [text] = await turn(("read_page", {"name": name}))
        return text

    scripts = tuple(f'print(await tools.pages.read_page(name="{name}"))' for name in fixtures.PAGES)
    question = "My teapot arrived in pieces. Starting from the page home, find the rule and quote it."
    return Task(question, fixtures.PAGES["damage"], by_calls, scripts, ("pages.read_page",))


def move_document(text: str) -> Task:
    async def by_calls(turn: Turn) -> str:
        [notes] = await turn(("get_document", {"document_id": "meeting"}))
        [receipt] = await turn(("update_record", {"record_id": "lead-7", "notes": notes}))
        return receipt["checksum"]

    script = """\
notes = await tools.drive.get_document(document_id="meeting")
receipt = await tools.crm.update_record(record_id="lead-7", notes=notes)
print(receipt["checksum"])"""
    question = "Copy the document meeting into the notes of record lead-7, and give me the checksum."
    tools = ("drive.get_document", "crm.update_record")
    return Task(question, fixtures.checksum(text), by_calls, (script,), tools, ("checksum",))


def colleagues() -> Task:
    async def by_calls(turn: Turn) -> int:
        [manager] = await turn(("users_GetManager", {"user-id": "ada"}))
        [reports] = await turn(("users_ListDirectReports", {"user-id": manager["id"]}))
        return len(reports["value"])

    script = """\
manager = await tools.graph.users_GetManager(user_id="ada")
reports = await tools.graph.users_ListDirectReports(user_id=manager["id"])
print(len(reports["value"]))"""
    return Task(
        "How many people report to the manager of user ada?",
        str(len(fixtures.GRAPH["/users/grace/directReports"]["value"])),
        by_calls,
        (script,),
        tools=("graph.users_GetManager", "graph.users_ListDirectReports"),
        fields=("id", "value"),
        search="""print(search_tools("get a user's manager", "list a user's direct reports"))""",
        inspect='print(describe_tool("graph.users_GetManager", "graph.users_ListDirectReports"))',
    )
