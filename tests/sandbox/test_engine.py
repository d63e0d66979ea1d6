"""A compiled file that was made on another processor. An empty component stands in for the image."""

import platform
import re

import pytest

from codemode_sandbox import engine

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="The features are x86-64's")

X86_64_V3 = {"sse3", "ssse3", "cmpxchg16b", "sse41", "sse42", "popcnt", "avx", "avx2", "fma", "bmi1", "bmi2", "lzcnt"}
NEEDED = rb"has_(\w+)\x02\x01"
"""How wasmtime records a feature that the code needs."""


@pytest.fixture
def compiled_file(tmp_path, monkeypatch):
    image = tmp_path / "empty.wat"
    image.write_text("(component)")
    monkeypatch.setattr(engine, "_IMAGE", image)
    engine.main(str(tmp_path), "test", "native")
    [path] = tmp_path.glob("*.cwasm")
    return path


def loads(path):
    return engine.load(engine.make_engine("native"), str(path.parent), "test", "native", verify=True) is not None


def rewrite(path, old, new):
    code = path.read_bytes()[:-4]
    assert code.count(old) == 1
    engine._write_with_checksum(path, code.replace(old, new))


def test_the_code_needs_nothing_beyond_x86_64_v3(compiled_file):
    needed = {name.decode() for name in re.findall(NEEDED, compiled_file.read_bytes())}
    assert {"sse3"} <= needed <= X86_64_V3


def test_a_lesser_processors_file_is_used_as_it_is(compiled_file):
    rewrite(compiled_file, b"has_popcnt\x02\x01", b"has_popcnt\x02\x00")
    before = compiled_file.read_bytes()
    engine.main(str(compiled_file.parent), "test", "native")
    assert loads(compiled_file)
    assert compiled_file.read_bytes() == before


def test_a_file_that_needs_a_missing_feature_is_refused_and_compiled_again(compiled_file):
    own_code = bytes(engine.Component(engine.wasmtime.Engine(), "(component)").serialize())
    missing = re.search(rb"(has_\w+\x02)\x00", own_code)
    if missing is None:
        pytest.skip("This processor has every feature")
    rewrite(compiled_file, missing[0], missing[1] + b"\x01")
    assert not loads(compiled_file)
    engine.main(str(compiled_file.parent), "test", "native")
    assert loads(compiled_file)
