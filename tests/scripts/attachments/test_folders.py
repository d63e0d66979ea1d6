"""What happens to an attached file afterwards: a user's work is kept, and a resume adds no copy."""

import gzip
import io
import os
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pytest

from mcp_codemode import load_config
from mcp_codemode.common.errors import Refusal
from mcp_codemode.common.secrets import MASK
from mcp_codemode.scripts.attachments import archives, folders
from mcp_codemode.store.records import RunSummary
from tests.lab import cli
from tests.support import until

SECRET = "a-secret-token-of-some-length"
SPELT = f"secret = {SECRET[::-1]!r}[::-1]\n"
ARCHIVES = """import gzip, io, openpyxl, zipfile, datetime
book = openpyxl.Workbook()
book.properties.created = datetime.datetime(YEAR, 1, 1)
book.active.append([TEXT])
book.save("a.xlsx")
with zipfile.ZipFile("a.zip", "w") as archive:
    archive.writestr(zipfile.ZipInfo("a.txt", (YEAR, 1, 1, 0, 0, 0)), TEXT, zipfile.ZIP_DEFLATED)
attach("a.xlsx"), attach("a.zip"), attach(gzip.compress(TEXT.encode(), mtime=YEAR), "a.gz")
"""


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_overwriting_replaces_an_earlier_runs_file_but_not_the_runs_own(tmp_path):
    (tmp_path / "a.csv").write_text("yesterday")
    (tmp_path / "a.csv").chmod(0o640)
    mode = (tmp_path / "a.csv").stat().st_mode
    attached = []
    for data in (b"first", b"second", b"first"):
        attached.append(folders.overwrite(tmp_path, "a.csv", data, attached))
    assert [file.name for file in attached] == ["a.csv", "a-2.csv", "a.csv"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "first", "a-2.csv": "second"}
    assert (tmp_path / "a.csv").stat().st_mode == mode


needs_root = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="Only root can give a file away")


@needs_root
def test_overwriting_keeps_the_owner_and_the_group(tmp_path):
    (path := tmp_path / "a.csv").write_text("yesterday")
    os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    path.chmod(0o640)
    folders.overwrite(tmp_path, "a.csv", b"today", [])
    new = path.stat()
    assert (path.read_text(), new.st_uid, new.st_gid, new.st_mode & 0o7777) == ("today", 1234, 5678, 0o640)
    assert new.st_mtime > 0


@needs_root
def test_a_file_is_not_overwritten_if_its_group_would_lose_access():
    with tempfile.TemporaryDirectory() as name:  # Another user cannot reach pytest's own folder.
        folder = Path(name)
        os.chown(folder, 1234, -1)
        for file, mode in [("group.csv", 0o640), ("public.csv", 0o644)]:
            (folder / file).write_text("yesterday")
            os.chown(folder / file, 1234, 5678)
            (folder / file).chmod(mode)
        os.seteuid(1234)
        try:
            folders.overwrite(folder, "public.csv", b"today", [])
            with pytest.raises(Refusal, match="the group 5678, which would lose its access"):
                folders.overwrite(folder, "group.csv", b"today", [])
        finally:
            os.seteuid(0)
        contents = {path.name: path.read_text() for path in folder.iterdir()}
        assert contents == {"group.csv": "yesterday", "public.csv": "today"}


@pytest.mark.skipif(os.name == "nt", reason="Links need a privilege on Windows")
def test_overwriting_follows_no_link(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "a.csv").symlink_to("mine")
    with pytest.raises(Refusal, match="is a link or a folder"):
        folders.overwrite(tmp_path, "a.csv", b"new", [])
    assert (tmp_path / "a.csv").read_text() == "mine"


def test_each_caller_who_has_signed_in_gets_a_folder_that_any_system_tells_apart(lab):
    saver = folders.AttachmentFolders(load_config(lab.config({}, files={"output": "out"})).codemode)
    subjects = ["ab", "aB", "../" * 85]
    runs = [RunSummary(version=2, id="r", caller=f"oidc:1a2b3c4d:{name}", digest="", started=0) for name in subjects]
    paths = [Path(saver.save(run, "a.txt", b"1", []).path) for run in runs]
    assert len({path.parent.name.lower() for path in paths}) == 3
    assert {path.parent.parent.name for path in paths} == {"out"}


@pytest.mark.parametrize("way", ["expiry", "clear"])
async def test_only_files_that_are_as_they_were_attached_are_deleted(lab, state_dir, way):
    code = "for name in ('plain', 'edited', 'same size', 'renamed', 'moved'): attach('1', name)"
    async with lab.gateway({}) as gateway:
        plain, edited, same_size, renamed, moved = (await gateway.execute(code)).files
        [untouched] = (await gateway.execute("attach('1', 'a')")).files
    folder = plain.parent
    edited.write_text("1 and mine")
    before = same_size.stat()
    same_size.write_text("2")
    os.utime(same_size, ns=(before.st_atime_ns, before.st_mtime_ns))
    renamed.rename(folder / "final")
    (folder / "notes").mkdir()
    moved.rename(folder / "notes/moved")
    (folder / "added").write_text("mine")
    (folder.parent / "loose").write_text("mine")

    if way == "clear":
        assert cli("runs", "--clear").returncode == 0
    else:
        with pytest.MonkeyPatch.context() as patch:
            later = folders.time.time() + 8 * 86400
            patch.setattr(folders.time, "time", lambda: later)
            folders.AttachmentFolders(load_config(lab.config({})).codemode).prune()
    kept = [f"{folder.name}/{name}" for name in ("added", "edited", "final", "notes/moved", "same size")]
    assert names(state_dir / "files") == sorted([*kept, "loose"])
    assert (edited.read_text(), untouched.parent.exists()) == ("1 and mine", False)


async def test_files_outlast_records_that_are_dropped_for_their_size(lab):
    async with lab.gateway({}, records={"maxMb": 0.001}) as gateway:
        [path] = (await gateway.execute("attach('1', 'a')")).files
        path.write_text("mine")
        for _ in range(5):
            await gateway.execute("attach('1', 'a')\nprint('x' * 9999)")
    assert path.read_text() == "mine"


async def test_a_resume_leaves_an_edited_file_alone_and_its_own_copy_is_still_deleted(lab):
    async with lab.gateway({}) as gateway:
        failed = await gateway.execute("attach('1', 'a.txt')\n1 / 0")
        failed.files[0].write_text("mine")
        [second] = (await gateway.execute("attach('1', 'a.txt')", resume=failed.run_id)).files
    assert (second.name, second.read_text()) == ("a-2.txt", "1")
    cli("runs", "--clear")
    assert (names(second.parent), failed.files[0].read_text()) == (["a.txt"], "mine")


def test_files_whose_manifest_is_missing_or_damaged_are_kept(state_dir):
    for lineage, marker in (("earlier", "earlier.expires"), ("damaged", "damaged.attached")):
        (state_dir / "files" / lineage).mkdir(parents=True)
        (state_dir / "files" / lineage / "a.txt").write_text("1")
        (state_dir / "files" / marker).write_text("1.0")
    assert cli("runs", "--clear").returncode == 0
    assert len(list(state_dir.glob("files/*/a.txt"))) == 2


async def test_a_gateway_that_keeps_running_deletes_expired_files(lab):
    async with lab.gateway({}, records={"days": 1e-9}) as gateway:
        [first] = (await gateway.execute("attach('1', 'a')")).files
        await gateway.execute("attach('1', 'a')")
        await until(lambda: not first.exists())


async def test_an_attach_reads_no_other_runs_manifest(lab, monkeypatch):
    async with lab.gateway({}) as gateway:
        for _ in range(3):
            await gateway.execute("attach('1', 'a')")
        read = []
        monkeypatch.setattr(folders, "_read_manifest", lambda path: read.append(path.stem))
        result = await gateway.execute("attach('1', 'a')")
    assert read == [result.run_id]


def test_a_name_that_thousands_of_runs_have_used_is_not_walked_through(tmp_path, monkeypatch):
    for name in ("a.csv", *(f"a-{number}.csv" for number in range(2, 3001))):
        (tmp_path / name).write_text("old")
    looked_at = set()
    numbered = folders._numbered
    monkeypatch.setattr(folders, "_numbered", lambda name, number: looked_at.add(number) or numbered(name, number))
    assert [folders.place(tmp_path, "a.csv", b"new").name for _ in range(2)] == ["a-3001.csv"] * 2
    assert len(looked_at) < 60


async def test_a_resume_adds_no_copy_of_an_archive_that_only_differs_in_its_times(lab):
    async with lab.gateway({}) as gateway:
        failed = await gateway.execute(f"YEAR, TEXT = 2001, 'one'\n{ARCHIVES}1 / 0")
        same = await gateway.execute(f"YEAR, TEXT = 2017, 'one'\n{ARCHIVES}1 / 0", resume=failed.run_id)
        changed = await gateway.execute(f"YEAR, TEXT = 2001, 'two'\n{ARCHIVES}", resume=same.run_id)
    assert [path.name for path in failed.files] == ["a.xlsx", "a.zip", "a.gz"]
    assert same.files == failed.files
    assert [path.name for path in changed.files] == ["a-2.xlsx", "a-2.zip", "a-2.gz"]


@pytest.fixture
async def with_secret(lab):
    async with lab.gateway({}, http={"callers": {"a": {"token": SECRET}}}) as gateway:
        yield gateway


async def test_secrets_are_masked_in_workbooks_archives_and_other_encodings(with_secret):
    code = f"{SPELT}YEAR, TEXT = 2001, 'é=' + secret\n{ARCHIVES}"
    code += "attach(TEXT.encode('utf-16'), 'a.txt'), attach(TEXT.encode('cp1252'), 'b.txt')"
    workbook, zipped, gzipped, utf16, legacy = (await with_secret.execute(code)).files
    with zipfile.ZipFile(zipped) as archive:
        found = [archive.read("a.txt").decode(), gzip.decompress(gzipped.read_bytes()).decode()]
    found += [openpyxl.load_workbook(workbook).active["A1"].value]
    found += [utf16.read_text("utf-16"), legacy.read_text("cp1252")]
    assert found == [f"é={MASK}"] * 5


async def test_a_binary_file_is_attached_whole_or_not_at_all(with_secret):
    code = f"{SPELT}attach(b'PK\\3\\4 damaged\\0\\0', 'a.zip')\nattach(bytes(9) + secret.encode(), 'b.db')"
    result = await with_secret.execute(code)
    assert "Not attached: a binary file holds a secret" in result.text
    assert [path.read_bytes() for path in result.files] == [b"PK\3\4 damaged\0\0"]


NEST = """import gzip, io, zipfile
def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), 'w', zipfile.ZIP_DEFLATED) as archive:
        archive.writestr('inner', data)
    return buffer.getvalue()
def nested(levels):
    return zipped(nested(levels - 1)) if levels else secret.encode() * 9
def with_field(data, offset, value):
    at = data.rindex(b'PK\\1\\2') + offset
    return data[:at] + bytes([value]) + data[at + 1:]
"""


async def test_a_secret_is_masked_in_the_innermost_of_several_archives(with_secret):
    [path] = (await with_secret.execute(f"{SPELT}{NEST}attach(nested(5), 'a.zip')")).files
    data = path.read_bytes()
    for _ in range(5):
        data = zipfile.ZipFile(io.BytesIO(data)).read("inner")
    assert data.decode() == MASK * 9


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        ("nested(6)", "more than 5 archives inside one another"),
        ("with_field(nested(1), 10, zipfile.ZIP_BZIP2)", "a compression method other than Deflate"),
        ("gzip.compress(nested(0))[:-4]", "it is damaged"),
    ],
)
async def test_an_archive_that_cannot_be_searched_is_refused(with_secret, archive, cause):
    result = await with_secret.execute(f"{SPELT}{NEST}attach({archive}, 'a.bin')")
    assert (cause in result.text, result.files) == (True, [])


async def test_an_encrypted_zip_file_is_attached_as_it_is(with_secret):
    code = "data = with_field(zipped(b'x'), 8, 1)\nattach(data, 'a.zip')\ndata.hex()"
    result = await with_secret.execute(SPELT + NEST + code)
    assert result.files[0].read_bytes().hex() == result.value


async def test_an_archive_is_unpacked_only_up_to_a_limit(with_secret, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    result = await with_secret.execute("import gzip\nattach(gzip.compress(bytes(1001)), 'a.gz')")
    assert ("Split it" in result.text, result.files) == (True, [])
