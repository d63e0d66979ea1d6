"""Loads the templates, and reads page numbers and forms from requests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.templating import Jinja2Templates

from mcp_codemode.console import filters

T = TypeVar("T")

MAX_FORM_BYTES = 64 << 10

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("mcp_codemode.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
for _filter in (
    filters.visible,
    filters.literal,
    filters.highlighted_lines,
    filters.counted,
    filters.duration,
    filters.moment,
):
    _environment.filters[_filter.__name__] = _filter
_environment.globals["utc_offset"] = filters.utc_offset
templates = Jinja2Templates(env=_environment)


@dataclass(frozen=True)
class ListPage(Generic[T]):
    """The part of a long list that a request's `page` asks for."""

    items: Sequence[T]
    number: int
    last: int
    start: int
    total: int
    query: dict[str, str]

    def link(self, number: int) -> str:
        return "?" + urlencode(self.query | {"page": number})


def page_of(items: Sequence[T], request: Request, size: int) -> ListPage[T]:
    last = max(1, math.ceil(len(items) / size))
    try:
        number = min(max(1, int(request.query_params.get("page", 1))), last)
    except ValueError:
        number = 1
    start = (number - 1) * size
    return ListPage(items[start : start + size], number, last, start, len(items), dict(request.query_params))


async def form_of(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, f"A form can have at most {MAX_FORM_BYTES >> 10} KiB. Nothing was changed.")
    return dict(parse_qsl(body.decode(errors="replace")))
