import ast
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemode_stubgen import python_names

NAMES = st.lists(st.text(max_size=6) | st.text("a_-.1\ufb01\u00b5\u0301\ud83c", max_size=5), max_size=12)


def suffix(original):
    return hashlib.sha256(original.encode()).hexdigest()[:6]


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        *[(name, name) for name in ("perPage", "match", "type", "self", "list", "_", "__typename", "天气")],
        ("page-size", "page_size"),
        ("$top", "_top"),
        ("from", "from_"),
        ("None", "None_"),
        ("3d-shop", "_3d_shop"),
        ("", "_"),
        ("\ufb01nd", "find"),
        ("\uff49\uff46", "if_"),
        ("a\ud83c", "a_"),
        ("__class__", "_class__"),
        ("__debug__", "_debug__"),
    ],
)
def test_a_name_changes_only_as_far_as_python_needs(original, expected):
    assert python_names([original]) == {original: expected}


def test_in_a_collision_the_unchanged_name_stays_and_the_others_gain_a_hash():
    assert python_names(["get-part", "get_part", "get.part", "get-part"]) == {
        "get_part": "get_part",
        "get-part": f"get_part_{suffix('get-part')}",
        "get.part": f"get_part_{suffix('get.part')}",
    }


def test_a_hashed_name_never_takes_the_name_of_another_tool():
    hashed = f"a_b_{suffix('a-b')}"
    assert python_names(["a-b", "a_b", hashed]) == {"a_b": "a_b", hashed: hashed, "a-b": f"{hashed}_2"}


@given(NAMES)
def test_names_are_distinct_in_any_order_and_the_parser_reads_them_unchanged(originals):
    names = python_names(originals)
    assert names == python_names(reversed(originals))
    assert len(set(names.values())) == len(set(originals))
    for name in names.values():
        source = f"tools.{name}({name}=1)"
        compile(source, "script", "eval")
        call = ast.parse(source, mode="eval").body
        assert (call.func.attr, call.keywords[0].arg) == (name, name)
