"""Scripts through the whole gateway, against a FastAPI app that checks each request by its own generated spec."""

import subprocess
import sys
from typing import Annotated, Literal

import pytest
from fastapi import Body, Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Response, UploadFile
from fastapi.responses import PlainTextResponse
from fastapi.security import APIKeyQuery, HTTPBasic, HTTPBasicCredentials
from pydantic import BaseModel, Field

from tests.support import ROOT
from tests.upstreams.openapi.support import gateway, serving

KEY = "a-key-long-enough-to-mask"
app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    bark: str


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    annex: "Home | None" = None


@app.get("/find/{shelf}/{live}")
def find(
    shelf: str,
    live: bool,
    sizes: Annotated[list[int], Query()],
    page_size: Annotated[int | None, Query(alias="page-size")] = None,
    x_count: Annotated[int, Header()] = 0,
    theme: Annotated[str, Cookie()] = "",
):
    return [shelf, live, sizes, page_size, x_count, theme]


@app.post("/homes", status_code=201)
def add_home(home: Home) -> Home:
    return home


@app.put("/scores")
def set_scores(scores: Annotated[dict[str, int], Body()]) -> int:
    return sum(scores.values())


@app.post("/notes")
def add_note(note: Annotated[str, Form()], tags: Annotated[list[str], Form()]):
    return [note, tags]


@app.post("/uploads")
async def upload(files: list[UploadFile], label: Annotated[str, Form()]):
    return [label, *[[file.filename, file.content_type, (await file.read()).hex()] for file in files]]


@app.get("/logo", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def logo():
    return Response(b"\x89PNG\xff", media_type="image/png")


@app.get("/version", response_class=PlainTextResponse)
def version():
    return "1.10"


@app.delete("/homes/{number}", status_code=204)
def remove_home(number: int) -> None:
    if number != 1:
        raise HTTPException(404, "no such home")


@app.get("/me")
def me(user: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]):
    return [user.username, user.password == "pw"]


@app.get("/leak")
def leak(key: Annotated[str, Depends(APIKeyQuery(name="key"))], fail: bool):
    if fail:
        raise HTTPException(403, f"{key} may not")
    return key


@pytest.fixture(scope="module")
def entry():
    with serving(app) as url:
        auth = {"HTTPBasic": {"username": "ann", "password": "pw"}, "APIKeyQuery": KEY}
        yield {"spec": f"{url}/openapi.json", "auth": auth}


HOME = {"pet": {"kind": "cat", "lives": 9}, "annex": {"pet": {"kind": "dog", "bark": "é"}, "annex": None}}
SCRIPTS = {
    'api.find(shelf="a b&é", live=False, sizes=(8, 9), page_size=5, x_count=2, theme="dark")': [
        *("a b&é", False, [8, 9], 5, 2, "dark")
    ],
    'api.find(shelf="s", live=True, sizes=[1], page_size=None)': ["s", True, [1], None, 0, ""],
    f"api.add_home(body={HOME})": HOME,
    'api.set_scores({"a": 1, "b": 2})': 3,
    'api.add_note(body={"note": "a&b=c", "tags": ["x y", "+"]})': ["a&b=c", ["x y", "+"]],
    'api.upload(body={"label": "l", "files": [api.logo(), {"filename": "a.csv", "content": b"\\x00"}]})': [
        *("l", ["files.png", "image/png", "89504e47ff"], ["a.csv", "text/csv", "00"])
    ],
    "[api.logo().mime_type, api.logo().data.hex(), api.version()]": ["image/png", "89504e47ff", "1.10"],
    "[api.remove_home(1)]": [None],
    "api.me()": ["ann", True],
    'r = call_tool("api", "version", {}, raw=True)\n[r.status, r.headers["content-length"], r.value]': [
        200,
        "4",
        "1.10",
    ],
    "try: api.remove_home(2)\nexcept ToolError as e: return [e.status, e.body]": [404, {"detail": "no such home"}],
}


async def test_fastapi_accepts_and_understands_every_kind_of_request(entry, tmp_path):
    async with gateway(tmp_path, api=entry, policy={"destructive": "run"}) as opened:
        results = {code: await opened.execute(code) for code in SCRIPTS}
    assert {code: result.value if result.ok else result.text for code, result in results.items()} == SCRIPTS


async def test_operations_meet_the_same_validation_and_policy_as_any_tool(entry, tmp_path):
    async with gateway(tmp_path, api=entry, policy={"readOnly": True}, broken={"spec": "missing.json"}) as opened:
        invalid = await opened.execute('api.find(shelf="s", live=True, sizes=["eight"])')
        denied = await opened.execute("api.set_scores(body={})")
        broken = await opened.execute("broken.anything()")
        assert (await opened.execute("api.version()")).value == "1.10"
    assert 'sizes[0]: "eight" is not of type "integer"' in invalid.text
    assert (denied.ok, [call for call in denied.calls if call.outcome == "ok"]) == (False, [])
    assert "missing.json does not exist" in broken.text


async def test_a_credential_is_in_no_reply_log_or_record(entry, tmp_path, state_dir, caplog):
    caplog.set_level("DEBUG", "httpx2")
    async with gateway(tmp_path, api=entry) as opened:
        result = await opened.execute('print(describe_tool("api.leak"), api.leak(fail=False))\napi.leak(fail=True)')
    assert "[masked:secret] may not" in result.text
    stored = [path.read_bytes() for folder in (tmp_path, state_dir) for path in folder.rglob("*") if path.is_file()]
    assert len(stored) >= 2
    assert not any(KEY.encode() in data for data in (result.text.encode(), caplog.text.encode(), *stored))


def test_the_example_runs():
    done = subprocess.run([sys.executable, ROOT / "examples/openapi/run.py"], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "async def lend_book(" in done.stdout
    assert done.stdout.splitlines()[-4:-1] == ["5 books on 3 pages", "409 Middlemarch is out", "Lent Moby-Dick"]
