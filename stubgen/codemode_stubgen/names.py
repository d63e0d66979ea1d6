"""Upstream names as Python names. The same set of originals always gives the same table, in any order."""

import hashlib
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable

_NOT_ASCII_WORD = re.compile(r"\W", re.ASCII)
_PLURAL = re.compile(r"(?<=[a-z]{2})(ies|(?<![isu])(?<![hsx]e)s)$")
_MAX_TYPE_NAME = 48


def python_names(originals: Iterable[str]) -> dict[str, str]:
    """Map each distinct original to a distinct identifier that Python source can spell."""
    names = {original: identifier(original) for original in originals}
    claims = Counter(names.values())
    losers = sorted(original for original, name in names.items() if name != original and claims[name] > 1)
    taken = set(claims)
    for original in losers:
        names[original] = unused(identifier(f"{names[original]}_{digest(original)}"), taken)
        taken.add(names[original])
    return names


def identifier(original: str) -> str:
    if original.isascii():
        name = original if original.isidentifier() else _NOT_ASCII_WORD.sub("_", original)
    else:
        name = "".join(c if f"_{c}".isidentifier() else "_" for c in original)
        # The parser normalises identifiers, so no script could reach any other form.
        name = unicodedata.normalize("NFKC", name)
    if not name.isidentifier():
        name = f"_{name}"
    if name.startswith("__") and name.endswith("__") and name.strip("_"):
        # Python answers for such names itself: `__class__` on any object, `__init__` as a module.
        return "_" + name.lstrip("_")
    return f"{name}_" if keyword.iskeyword(name) else name


def pascal(text: str) -> str:
    """`pull-request.head` as `PullRequestHead`: a part of a type's name, which may be empty."""
    return "".join(word[:1].upper() + word[1:] for word in identifier(text).split("_"))


def nested_name(owner: str, part: str) -> str:
    """An inline type is named for the way to it, which starts at a tool or a component and so seldom clashes."""
    name = owner + part
    if len(name) <= _MAX_TYPE_NAME:
        return name
    start = owner[:21]
    start = re.sub(r"(?<=.)[A-Z][a-z]*$", "", start) if len(owner) > len(start) else start
    return f"{start}{part[:24]}{digest(name)[:4].upper()}"


def item_name(name: str) -> str:
    """What the items of a list of this name are called."""
    singular = _PLURAL.sub(lambda ending: "y" if ending[0] == "ies" else "", name)
    return singular if singular != name else nested_name(name, "Item")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:6]


def unused(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
