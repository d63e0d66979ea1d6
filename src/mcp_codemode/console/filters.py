"""The templates' filters. Whatever a script or an upstream wrote comes out as text, never as markup."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from functools import lru_cache
from typing import Any

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers.data import JsonLexer
from pygments.token import Token

from mcp_codemode.calls.approvals.hidden_characters import split_hidden
from mcp_codemode.common import jsonio
from mcp_codemode.scripts.prepare.lexer import split_by_kind

HIGHLIGHT_CHARS = 60_000
"""Longer text is left plain, since colouring it would hold up the page."""

_JSON_LEXER: Lexer = JsonLexer()
_JSON_CLASSES = {Token.Keyword: "keyword", Token.String: "string", Token.Number: "number", Token.Name.Tag: "name"}
_WORD_CLASSES = dict.fromkeys(dir(builtins), "name") | dict.fromkeys(keyword.kwlist, "keyword")
_PYTHON_TOKEN = re.compile(r"(?P<number>\d[\w.]*+)|(?P<name>(?<=\bdef )\w++)|\w++|\W++")


def visible(text: str) -> Markup:
    """Text with its invisible and direction-changing characters as marked escapes."""
    parts: list[str] = []
    for plain, hidden in split_hidden(text.replace("\r\n", "\n")):
        parts.append(escape(plain))
        if hidden:
            parts.append(f'<mark title="A hidden character">{hidden}</mark>')
    return Markup("".join(parts))


def literal(value: Any) -> Markup:
    """A value as JSON, so that "1" and 1 differ. A real line break follows each escaped one."""
    return visible(re.sub(r"\\.", _break_after_newline, jsonio.one_line(value)))


def _break_after_newline(json_escape: re.Match[str]) -> str:
    if json_escape[0] == "\\n":
        return "\\n\n"
    return json_escape[0]


@lru_cache(maxsize=8)
def highlighted_lines(text: str, language: str) -> list[Markup]:
    lines: list[list[str]] = [[]]
    for name, token_text in _tokens(text.replace("\r\n", "\n").rstrip("\n"), language):
        for index, part in enumerate(token_text.split("\n")):
            if index:
                lines.append([])
            lines[-1].append(f'<span class="{name}">{visible(part)}</span>' if name else visible(part))
    return [Markup("".join(line)) for line in lines]


def _tokens(text: str, language: str) -> Iterable[tuple[str, str]]:
    """Split a text into pairs of a CSS class and a part. A part without colour has the empty class."""
    if len(text) <= HIGHLIGHT_CHARS:
        if language == "python":
            return _python_tokens(text)
        if language == "json":
            return _json_tokens(text)
    return [("", text)]


def _json_tokens(text: str) -> Iterator[tuple[str, str]]:
    tokens: Iterable[tuple[int, Any, str]] = _JSON_LEXER.get_tokens_unprocessed(text)
    for _, kind, part in tokens:
        classes = [name for family, name in _JSON_CLASSES.items() if kind in family]
        yield " ".join(classes), part


def _python_tokens(text: str) -> Iterator[tuple[str, str]]:
    """Our own lexer is used, since Pygments takes quadratic time on some Python, such as many blank lines."""
    for kind, part in split_by_kind(text):
        if kind == "code":
            for token in _PYTHON_TOKEN.finditer(part):
                yield token.lastgroup or _WORD_CLASSES.get(token[0], ""), token[0]
        else:
            yield kind.removeprefix("long "), part


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"


def utc_offset() -> str:
    """Return the time zone in which `moment` gives times."""
    return f"UTC{datetime.now().astimezone():%z}".removesuffix("+0000")


def moment(timestamp: float) -> str:
    when = datetime.fromtimestamp(timestamp)
    if when.date() == date.today():
        return f"{when:%H:%M:%S}"
    return f"{when.day} {when:%b, %H:%M}"
