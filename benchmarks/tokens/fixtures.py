"""The made-up data behind the experiments. It is settled: only shortening our own text may improve a figure."""

import hashlib
import random
from collections.abc import Callable
from itertools import pairwise

_random = random.Random(8)


def _codes(prefix: str, count: int) -> list[str]:
    """Irregular, so that a script has to spell them out as JSON calls do, and cannot use `range`."""
    return [f"{prefix}-{number}" for number in _random.sample(range(1000, 10000), count)]


_steps = _codes("T", 21)
TRANSFERS = {
    step: {"id": step, "amount": _random.randint(10, 999), "next_id": following} for step, following in pairwise(_steps)
}
STOCK = {
    sku: {"sku": sku, "warehouse": _random.choice("ABC"), "units": _random.randint(0, 500)}
    for sku in _codes("SKU", 100)
}
BINS = {name: _random.randint(1, 99) for name in "ABCDEFGH"}
PAGES = {
    "home": "Welcome. The page on delivery covers parcels on their way. For anything after that, read aftercare.",
    "aftercare": (
        "Wear and tear is under repairs. Goods that came broken are under damage, and unwanted ones under returns."
    ),
    "damage": "Tell us within 14 days, and we replace the item at no charge.",
}
GRAPH = {
    "/users/ada/manager": {"id": "grace", "displayName": "Grace"},
    "/users/grace/directReports": {
        "value": [{"id": name, "displayName": name.title()} for name in ("ada", "alan", "edsger")]
    },
}

_WORDS = (
    "we should review the budget before next quarter because our customer asked for a faster delivery and "
    "their team will need more support with pricing contract renewal schedule so I think that it is agreed"
)


def transcript(tokens: int, count: Callable[[str], int]) -> str:
    """A meeting's transcript that ends with the line which brings it to this many tokens."""
    chance, words, lines = random.Random(8), _WORDS.split(), []
    while tokens > 0:
        sentence = " ".join(chance.choices(words, k=chance.randint(12, 40)))
        lines.append(f"{chance.choice(['Buyer', 'Seller'])}: {sentence}.\n")
        tokens -= count(lines[-1])
    return "".join(lines)


def checksum(text: str) -> str:
    return "sha-" + hashlib.sha256(text.encode()).hexdigest()[:8]
