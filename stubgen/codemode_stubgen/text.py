"""Upstream text as Python source. Whatever it holds, it stays inside its string, comment or docstring."""

import inspect
import re
from collections.abc import Sequence

CUT = "…"

_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\betc)[.!?](?=\s)|[\u3002\uff01\uff1f]")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*(?:\n|[-*#] |[\w ]{1,24}:)")
"""A blank line, a list or a heading."""


def size(text: str) -> int:
    """Budgets count UTF-8 bytes, which follow tokens far better than characters do outside English."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def tidy(text: str) -> str:
    """Without the indentation and line endings of the source file that it came from."""
    return inspect.cleandoc(text.replace("\r\n", "\n")).strip()


def docstring(text: str) -> str:
    """A docstring for a body that is indented once."""
    text = re.sub(r'"(?=""|"*\Z)', r'\\"', text.replace("\\", "\\\\"))
    first, *rest = (printable(line.rstrip(" ")) for line in text.split("\n"))
    return '"""' + "\n".join([first, *(line and f"    {line}" for line in rest)]) + '"""'


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes, ending on a sentence or a word where one is near, with a marker if anything went."""
    if size(text[: limit + 1]) <= limit:
        return text
    head = text[:limit].encode("utf-8", "backslashreplace")[: max(limit - size(CUT), 0)].decode("utf-8", "ignore")
    sentence = max([head.rfind("\n"), *(end.start() for end in _SENTENCE_END.finditer(head[:-1]))])
    end = sentence if sentence > len(head) * 0.6 else head.rfind(" ")
    return (head[:end] if end > len(head) * 0.6 else head).rstrip(" \n,;:.") + CUT


def first_sentence(text: str) -> str:
    paragraph = one_line(_PARAGRAPH_END.split(text.strip()[:1000], maxsplit=1)[0])
    end = _SENTENCE_END.search(paragraph)
    return paragraph[: end.end()] if end else paragraph


def with_facts(prose: str, facts: Sequence[str]) -> str:
    listed = ", ".join(facts)
    return f"{prose} ({listed})" if prose and listed else prose or listed
