"""The signals that end a command. This module is light, so that a command can handle them before its imports."""

import asyncio
import signal
from collections.abc import Callable


def ending_signals() -> list[signal.Signals]:
    names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        names.remove("SIGHUP")  # The command was started under `nohup`.
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def on_signal(handler: Callable[[int], None]) -> None:
    """Have the running event loop call `handler` with the number of each signal that would end the command."""
    loop = asyncio.get_running_loop()
    for number in ending_signals():
        try:
            loop.add_signal_handler(number, handler, number)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda received, _: loop.call_soon_threadsafe(handler, received))


def exit_code_for(number: int) -> int:
    """Return the code that a shell gives a program which this signal has killed."""
    return 128 + number
