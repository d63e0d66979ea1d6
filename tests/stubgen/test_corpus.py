import pytest

from codemode_stubgen import Function, package, python_names, signature, stub
from tests.stubgen.helpers import mypy, python, write
from tests.support import read_gzip

pytestmark = pytest.mark.corpus

SCRIPT = """\
import tools

async def main() -> None:
    await tools.official_npm_filesystem.read_text_file(path="a", head=3)
    await tools.official_npm_filesystem.read_text_file(path=3)
"""


@pytest.fixture(scope="module")
def functions(corpus):
    servers = {
        f"{path.name.split('.')[0]}-{name}": server["tools"]
        for path in sorted((corpus / "catalogs").glob("*.json.gz"))
        for name, server in read_gzip(path)["servers"].items()
    }
    found = []
    for server, server_name in python_names(servers).items():
        names = python_names(tool["name"] for tool in servers[server])
        for tool in servers[server]:
            schemas = tool.get("inputSchema", {}), tool.get("outputSchema")
            found.append(Function(server_name, names[tool["name"]], tool.get("description") or "", *schemas))
    assert len(found) > 5000
    return found


def test_every_real_tool_has_a_stub_that_compiles_whole_and_within_a_search_budget(functions):
    for function in functions:
        compile(stub(function).text, function.name, "exec")
        short = stub(function, 900).text
        compile(short, function.name, "exec")
        assert len(short.encode()) <= 900
        assert signature(function).isprintable()


def test_the_package_of_all_real_tools_imports_and_type_checks(functions, tmp_path):
    write(package(functions) | {"script.py": SCRIPT}, tmp_path)
    assert python(tmp_path, "-W", "error", "-c", "import tools; print('imported')") == ["imported"]
    assert mypy(tmp_path, "tools", "script.py") == [
        'script.py:5: error: Argument "path" to "read_text_file" has incompatible type "int"; '
        'expected "str"  [arg-type]'
    ]
