import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_codemode.cli.hosts.editing import Server, edit
from mcp_codemode.config.documents import parse

NEW = {"new": Server({"command": "x"})}
GAPS = st.sampled_from(["", " ", "\n  ", "\r\n", ' // note, "}\n', "/* note, { */"])


def edited(text, remove, name="mcp.json"):
    return edit(parse(text.encode(), Path(name)), "s", remove, NEW)


@given(st.data(), st.lists(st.sampled_from("abcd"), unique=True), st.sets(st.sampled_from("abcd")), st.booleans())
def test_any_layout_keeps_its_comments_and_stays_as_strict_as_it_was(data, names, remove, trailing):
    members = [f'{data.draw(GAPS)}"{name}": {{"v": "/*,}}"}}{data.draw(GAPS)}' for name in names]
    text = f'{{"s": {{{",".join(members)}{"," * (trailing and bool(names))}{data.draw(GAPS)}}}, "z": 1}}'
    result = edited(text, remove)
    assert list(result.data["s"]) == [*(name for name in names if name not in remove), "new"]
    assert result.text.count("note,") == text.count("note,")
    assert not re.search(r",\s*}[^\"]", re.sub(r'// note, "}|/\* note, { \*/', "", result.text))


def test_the_files_indentation_is_followed():
    text = '{\n\t"s": {\n\t\t"a": {},\n\t\t"b": {} // last\n\t}\n}\n'
    expected = '{\n\t"s": {\n\t\t"b": {}, // last\n\t\t"new": {\n\t\t\t"command": "x"\n\t\t}\n\t}\n}\n'
    assert edited(text, ["a"]).text == expected


@pytest.mark.parametrize("text", ["", "// nothing yet", "{}", '{"s": null}'])
def test_a_missing_block_is_added(text):
    assert edited(text, []).data == {"s": {"new": {"command": "x"}}}


@pytest.mark.parametrize(
    "text",
    [
        '[s.a]\nv = """\n[s.b]\n"""\n[[s.a.list]]\n# note\n[s.b]\nv = 1',
        '[s]\na = {v = 1, w = 2}\n# note\n"b".v = 1\n',
        "s.a.v = 1\r\n# note\r\ns.b.v = 1\r\n",
        "# note\ns = {a = {v = 1}, b = {v = 1}}\n",
    ],
)
def test_every_toml_layout_can_be_edited(text):
    result = edited(text, ["a"], "config.toml")
    assert result.data == {"s": {"b": {"v": 1}, "new": {"command": "x"}}}
    assert "# note" in result.text


def test_a_removed_table_leaves_no_run_of_blank_lines():
    text = "x = 1\n\n[s.a]\nv = 1\n\n[s.a.env]\nv = 1\n\n# note\n[t]\n"
    assert edited(text, ["a"], "config.toml").text == 'x = 1\n\n# note\n[t]\n\n[s.new]\ncommand = "x"\n'
