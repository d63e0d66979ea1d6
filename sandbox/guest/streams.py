"""Standard output and error. Each line leaves the guest as it is printed, so a script that is killed loses none."""

import codecs
import io
import sys

from guest import channel
from guest.limits import MB


class _Sink(io.BufferedIOBase):
    # A plain attribute, since the text layer reads it on every write. A script cannot close the stream.
    closed = False

    def __init__(self, letter, name):
        self._letter = letter
        self.name = name

    def writable(self):
        return True

    def write(self, data):
        text = str(data, "utf-8", "replace")
        for start in range(0, len(text), MB):
            channel.exchange(self._letter + text[start : start + MB])
        if self._letter == "o" and "<media " in text:
            channel.attach(text)
        return len(data)


def install():
    codecs.register_error("replacement", lambda error: ("\ufffd".encode() * (error.end - error.start), error.end))
    for letter, name in (("o", "stdout"), ("e", "stderr")):
        stream = io.TextIOWrapper(_Sink(letter, f"<{name}>"), "utf-8", "replacement", "\n", line_buffering=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    sys.stdin = sys.__stdin__ = io.StringIO()
