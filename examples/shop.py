"""A small shop as an MCP server, with made-up data: eight customers of forty orders each."""

import random
from datetime import date, timedelta
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

Status = Literal["paid", "shipped", "refunded"]


class Customer(BaseModel):
    id: str
    name: str
    timezone: str


class Order(BaseModel):
    id: str
    customer_id: str
    placed: str
    sku: str
    quantity: int
    total_cents: int
    status: Status


ZONES = ["Europe/London", "Asia/Tokyo", "America/New_York", "Australia/Sydney"]
NAMES = ["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir", "Ginkgo", "Hazel"]
PRICES = {"KETTLE": 3900, "TEAPOT": 2450, "MUG": 800, "TRAY": 1575}
CUSTOMERS = {
    f"c{n}": Customer(id=f"c{n}", name=f"{name} Cafe", timezone=ZONES[n % 4]) for n, name in enumerate(NAMES, 1)
}
ORDERS: dict[str, Order] = {}

_random = random.Random(1)
for _number in range(320):
    _sku, _quantity = _random.choice(list(PRICES)), _random.randint(1, 6)
    ORDERS[f"o{_number + 1}"] = Order(
        id=f"o{_number + 1}",
        customer_id=f"c{_number % 8 + 1}",
        placed=str(date(2026, 1, 1) + timedelta(days=_number)),
        sku=_sku,
        quantity=_quantity,
        total_cents=PRICES[_sku] * _quantity,
        status=_random.choice(["paid", "shipped", "shipped", "shipped", "refunded"]),
    )

shop = MCPServer("shop", log_level="WARNING")
READ_ONLY = ToolAnnotations(read_only_hint=True)


@shop.tool(annotations=READ_ONLY)
async def list_customers() -> list[Customer]:
    """List every customer."""
    return list(CUSTOMERS.values())


@shop.tool(annotations=READ_ONLY)
async def list_orders(customer_id: str) -> list[Order]:
    """List one customer's orders, oldest first."""
    if customer_id not in CUSTOMERS:
        raise ToolError(f"There is no customer {customer_id}.")
    return [order for order in ORDERS.values() if order.customer_id == customer_id]


@shop.tool(annotations=READ_ONLY)
async def get_order(order_id: str) -> Order:
    """Get one order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@shop.tool(annotations=ToolAnnotations(destructive_hint=True))
async def refund_order(order_id: str) -> Order:
    """Refund an order in full."""
    order = await get_order(order_id)
    if order.status == "refunded":
        raise ToolError(f"Order {order_id} is refunded already.")
    order.status = "refunded"
    return order


if __name__ == "__main__":
    shop.run()
