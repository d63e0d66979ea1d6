import asyncio

from codemode_sandbox import Outcome


async def test_variables_functions_and_imports_survive_an_exception(session):
    assert (await session("import math\nn = 4\ndef root(): return math.sqrt(n)\n1 / 0")).failure.kind == "exception"
    await session("n = 9\nif n:\n    return 1")
    assert await session("root()") == Outcome(value="3.0", shown="3.0")
    assert await session("n += 1") == Outcome()


async def test_functions_keep_working_when_the_calling_style_changes(session, host):
    await session("def blocking(n):\n    return tools.shop.later(n=n)['n']")
    await session(
        "async def waiting(n):\n    return (await tools.shop.later(n=n))['n']\ndef plain(): return tools.a.b()"
    )
    assert (await session("[blocking(1), *await asyncio.gather(waiting(2), tools.a.b())]")).value == "[1,2,{}]"
    assert (await session("len(plain())")).value == "0"
    assert (await session("waiting(3)")).value == "3"
    # The line is that of the run which made the call, not of the run which defined the function.
    assert host.requests[0][1]["line"] == 1


async def test_a_traceback_quotes_code_from_earlier_runs(session):
    await session("def pick(row):\n    return row['id']")
    failure = (await session("pick({'ID': 1})")).failure
    assert failure.frames == ((1, "pick({'ID': 1})"), (2, "return row['id']  # from an earlier run"))
    assert failure.hint == "`row` is a dict: {\"ID\": int}. Did you mean 'ID'?"


async def test_one_runs_tasks_and_late_replies_do_not_reach_the_next(session, host):
    code = "async def slow():\n    await tools.shop.hang()\n    await tools.shop.write()\n"
    await session(code + "await asyncio.gather(slow(), tools.shop.fail())")
    future, answer = host.hung[0]
    future.set_result(answer)
    assert await session("await asyncio.sleep(0.01)\nlen(asyncio.all_tasks())") == Outcome(value="1", shown="1")
    assert [name for name, _ in host.calls] == ["hang", "fail"]


async def test_a_forgotten_await_is_reported_once(session):
    assert (await session("async def f(): pass\nkept = f()")).failure is not None
    assert await session("del kept") == Outcome()


async def test_closing_ends_the_run_in_progress_and_refuses_the_next(sandbox, host):
    interpreter = await sandbox.interpreter()
    running = asyncio.create_task(interpreter.run(host.job("tools.shop.hang()")))
    await host.waiting.wait()
    interpreter.close()
    assert ((await running).failure.kind, interpreter.alive) == ("crash", False)
    assert (
        await interpreter.run(host.job("1"))
    ).failure.message == "The session has ended, and its variables are lost."
