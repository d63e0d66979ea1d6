"""The source stays as docs/architecture.md describes it."""

import ast
import re
from collections import Counter

from tests.support import ROOT

PACKAGE = ROOT / "src/mcp_codemode"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
PATHS = set(re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", ARCHITECTURE))


def test_every_path_on_the_page_exists():
    assert len(PATHS) > 50
    assert [path for path in PATHS if not (PACKAGE / path).exists() and not (ROOT / path).exists()] == []


def test_the_page_and_the_tests_have_every_folder():
    folders = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert len(folders) == 13
    assert [name for name in folders if f"{name}/" not in PATHS or not (ROOT / "tests" / name).is_dir()] == []


def test_each_public_class_name_is_defined_once():
    folders = [PACKAGE, ROOT / "stubgen/codemode_stubgen", ROOT / "sandbox/codemode_sandbox", ROOT / "sandbox/guest"]
    names = Counter()
    for file in (file for folder in folders for file in folder.rglob("*.py")):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                names[node.name] += 1
    assert [name for name, count in names.items() if count > 1] == []
