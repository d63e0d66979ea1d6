"""`run` as a scheduler uses it."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import contextmanager

import pytest

from mcp_codemode import load_config
from mcp_codemode.common.callers import Identity
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.subscribers import ClientCallbacks
from tests.lab import COMMAND, cli, run_id
from tests.support import until

NO_RUN = {"ok": False, "run_id": None, "value": None, "output": "", "files": []}
MORNING = '''"""The morning's job."""
async def morning(item: int = 1, gate: str = ""):
    await tools.lab.write(item)
    print("wrote", item)
    while gate and await tools.lab.get(1):
        await asyncio.sleep(0.05)
    return {"item": item}
'''


@pytest.fixture
def config(lab):
    (lab.folder / "saved").mkdir()
    (lab.folder / "saved/morning.py").write_text(MORNING)
    return lab.config()


def run_json(config, *args):
    done = cli("run", "--json", "--config", config, *args, cwd=config.parent)
    return done.returncode, json.loads(done.stdout), done.stderr


@contextmanager
def started(config, *args, launcher=()):
    command = [*launcher, *COMMAND, "run", "--config", config, *args]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.kill()


def test_json_has_the_value_the_whole_output_and_the_replaced_files(lab):
    (out := lab.folder / "out").mkdir()
    (out / "a.txt").write_text("yesterday")
    code = "print('é\\x1b' * 20_000)\nattach('today', 'a.txt')\n[float('nan'), -float('inf'), 10**30, 'NaN']"
    exit_code, report, stderr = run_json(lab.config({}), "-c", code, "--out", "out", "--overwrite")
    assert (exit_code, (out / "a.txt").read_text()) == (0, "today")
    assert report == {
        "ok": True,
        "run_id": run_id(stderr),
        "value": ["NaN", "-Infinity", 10**30, "NaN"],
        "output": "é\x1b" * 20_000 + "\n",
        "files": [str(out.resolve() / "a.txt")],
    }
    assert json.loads(cli("runs", report["run_id"], "--json").stdout)["value"] == report["value"]


def test_json_of_a_failure_has_the_output_so_far(lab):
    exit_code, report, stderr = run_json(lab.config({}), "-c", "print('so far')\n1 / 0")
    assert (exit_code, report) == (1, NO_RUN | {"run_id": report["run_id"], "output": "so far\n"})
    assert "ZeroDivisionError" in stderr and f"[run {report['run_id']}:" in stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--no-such-option"], "--no-such-option"),
        (["--resume", "abc", "--fresh"], "--fresh"),
        (["-c", "1", "--overwrite"], "--out"),
        (["-c", "1", "--lock", ""], "needs a name"),
        (["-c", "1", "--arg", "a=1"], "only for a saved script"),
        (["saved.mornin"], "Did you mean tools.saved.morning?"),
        (["saved.morning", "--arg", "item"], "KEY=VALUE"),
        (["saved.morning", "--arg", "item=one"], "--arg item does not fit the type int."),
    ],
)
def test_a_bad_command_exits_2_with_json_and_runs_nothing(lab, config, args, message):
    exit_code, report, stderr = run_json(config, *args)
    assert (exit_code, report, lab.items()) == (2, NO_RUN, [])
    assert message in stderr and "Traceback" not in stderr


@pytest.mark.slow
def test_a_saved_scripts_file_is_called_once_or_the_command_says_how(lab, config):
    (lab.folder / "saved/own.py").write_text("def own():\n    tools.lab.write('own')\nown()")
    (lab.folder / "elsewhere.py").write_text(MORNING)
    assert run_json(config, "saved/morning.py")[1]["value"] == {"item": 1}
    assert run_json(config, "saved/own.py")[0] == 0
    exit_code, _, stderr = run_json(config, "elsewhere.py")
    assert (exit_code, lab.items()) == (2, [1, "own"])
    assert "only defines functions" in stderr and "`run saved.NAME`" in stderr
    piped = cli("run", "-", "--config", config, input=f'import os\nLIMIT = int("3")\n{MORNING}')
    assert (piped.returncode, piped.stdout, "never calls morning" in piped.stderr) == (2, "", True)
    assert run_json(config, "-c", f"{MORNING}done = await tools.lab.write(3)")[0] == 0


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Needs a device that is always full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_disk_under_the_output_does_not_stop_the_job(lab, config, options):
    code = "tools.lab.write(1)\nprint('x')\ntools.lab.write(2)"
    command = [*COMMAND, "run", "--config", config, "-c", code, *options]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, lab.items()) == (3, [1, 2])
        [run] = json.loads(cli("runs", "--json").stdout)
        assert done.stderr.splitlines()[len(options) :] == [
            f"error: stdout could not be written (No space left on device). Run {run['id']} ran to its end, so do not "
            f"run it again. `mcp-codemode runs {run['id']}` shows its output. "
            'Completed: lab.write x2 {"item":1} {"item":2}'
        ]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=full, stderr=full)
        assert (done.returncode, lab.items()) == (3, [1, 2, 1, 2])


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="The command is split as a POSIX shell would")
def test_a_failed_job_prints_the_one_command_that_goes_on(lab, config):
    (script := lab.folder / "job.py").write_text("tools.lab.write(1)\n1 / 0\ntools.lab.write(2)")
    failed = cli("run", "job.py", "--config", config.name, "--lock", "my job", cwd=lab.folder)
    assert (failed.returncode, "resume" in failed.stdout, "SEARCH" in failed.stdout) == (1, False, False)
    words = [
        "run",
        script.resolve(),
        "--config",
        config.resolve(),
        "--lock",
        "my job",
        "--resume",
        run_id(failed.stdout),
    ]
    assert failed.stderr == f"To go on: mcp-codemode {shlex.join(map(str, words))}\n"
    script.write_text(script.read_text().replace("1 / 0", "1 / 1"))
    assert (cli(*words).returncode, lab.items()) == (0, [1, 2])


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
async def test_sigterm_gives_a_report_and_the_next_morning_needs_fresh(lab, config):
    job_args = ["saved.morning", "--arg", "item=07", "--arg", "gate=shut"]

    async def terminated(*args, launcher=()):
        writes = len(lab.items())
        with started(config, *job_args, *args, launcher=launcher) as job:
            await until(lambda: len(lab.items()) > writes and lab.entries("tool")[-1]["tool"] == "get", 90)
            if launcher:
                job.send_signal(signal.SIGHUP)
            job.terminate()
            stdout, stderr = job.communicate(timeout=60)
        assert job.returncode == 143
        return stdout, stderr

    stdout, stderr = await terminated("--lock", "job", launcher=["nohup"])
    assert stdout.startswith('wrote 7\nThe run was cut off by SIGTERM.\nCompleted: lab.write x1 {"item":7}')
    assert stderr == f"To go on: mcp-codemode run --config {config} --lock job --resume {run_id(stdout)}\n"
    assert "resume=" not in stdout

    stdout, stderr = await terminated("--fresh", "--json")
    report = json.loads(stdout)
    assert report == NO_RUN | {"run_id": report["run_id"], "output": "wrote 7\n"}
    assert 'Completed: lab.write x1 {"item":7}' in stderr

    exit_code, refused, stderr = run_json(config, *job_args)
    assert (exit_code, refused, lab.items()) == (1, NO_RUN | {"run_id": report["run_id"]}, [7, 7])
    assert f"add --resume {report['run_id']}. To run it anyway, add --fresh." in stderr
    await terminated()  # The fresh run took the first one's place, so no warning is left.


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
async def test_a_signal_before_the_run_still_gives_json(lab, state_dir):
    with started(lab.config({}), "-", "--json", "--lock", "job") as job:
        await until((state_dir / "locks").exists, 90)
        job.send_signal(signal.SIGINT)
        assert (json.loads(job.stdout.read()), job.wait()) == (NO_RUN, 130)


@pytest.mark.slow
async def test_a_held_lock_refuses_until_its_holder_is_killed(lab, config):
    with started(config, "saved.morning", "--arg", "gate=shut", "--lock", "con/../job") as job:
        await until(lab.items, 90)
        exit_code, report, stderr = run_json(config, "saved.morning", "--arg", "item=2", "--lock", "con/../job")
        assert (exit_code, report) == (1, NO_RUN)
        assert "holds the lock 'con/../job'" in stderr
        assert run_json(config, "saved.morning", "--arg", "item=3", "--lock", "other")[0] == 0
        job.kill()
        job.wait()
    assert run_json(config, "saved.morning", "--arg", "item=4", "--lock", "con/../job")[0] == 0
    assert lab.items() == [1, 3, 4]


async def test_runs_shows_each_caller_whole_and_as_text(lab):
    subject = "[red]" + "x" * 200
    async with GatewayRuntime(load_config(lab.config({}))) as runtime:
        for name in ("local", f"oidc:1a2b3c4d:{subject}\n\x1b\u202e"):
            await runtime.runs.execute(runtime.callers.get(Identity(name)), ClientCallbacks(), "1", "", "")
    heading, *rows = cli("runs").stdout.splitlines()
    assert heading.split()[:4] == ["Run", "Time", "Caller", "Status"]
    assert [row.split()[3] for row in rows] == [rf"oidc:1a2b3c4d:{subject}\n\u001b\u202e", "local"]
