"""A high estimate of a text's tokens. Bytes alone will not do: a byte of a hash costs three times one of English."""

import re

_COMMON = frozenset(
    """tools await async def str int float bool list dict none any literal class typed plain required not true false
    optional more default observed the and for with from this that get set add create update delete remove search find
    read write name names value values type text file files path query data user users page number string return
    returns result results use using all new information specific current given content message request server
    description details issue issues repository directory project status item items time date limit a an of to in on by or
    is it as at be if id url api can will your are about into one each based available existing multiple fetch
    send run start stop check make move copy open close edit view show code key keys object format mode options
    filter sort order count size max min title body label labels comment comments owner repo branch commit pull review
    table database account email event events task tasks image document model tool context source target field fields
    state method action resource group team location language address price history analysis analyze generate
    retrieve execute include provide support messages projects index version session token config info""".split()  # noqa: SIM905
)
# Tokenizers split text much like this before they look anything up.
_PIECE = re.compile(r"\\[nt]|( |[_.(-])?([A-Z]?[a-z]+|[A-Z]+(?![a-z]))|(\d{1,3})| ?([!-/:-@\[-`{-~]{1,2})| +|(.)", re.A)
_UNUSUAL = re.compile(r"[jkqvwxyz]|(?<=[^aeiou]{2})[^aeiou]|(?<=[aeiou])[aeiou]")
_CHEAP = re.compile("[\u00c0-\u00ff\u0410-\u044f\u3001\u3002\u3042-\u3093\u30a2-\u30fc\u2013\u2014\u2019\u2026\uff0c]")
_HAN = re.compile("[\u4e00-\u9fff]")


def estimate(text: str) -> float:
    """For the text as it is inside a JSON string."""
    total = 0.0
    for joint, word, _, marks, other in _PIECE.findall(text.replace("\\", "\\\\").replace("\n", "\\n")):
        if word:
            total += _word(word) + 0.4 * (joint not in ("", " ") and word.lower() not in _COMMON)
        elif other:
            total += 1 if _CHEAP.match(other) else 2 if _HAN.match(other) else len(other.encode(errors="replace"))
        else:
            total += 1 + 0.5 * marks.count('"')
    return total


def _word(word: str) -> float:
    lower = word.lower()
    if len(word) == 1 or (lower in _COMMON and not word.isupper()):
        return 1
    return 0.5 + (0.34 if word.isupper() else 0.32) * len(word) + 0.35 * len(_UNUSUAL.findall(lower))
