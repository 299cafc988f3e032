"""All that a command prints passes through here, so that no name from a table or a file can steer the terminal."""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

# Control characters but the tab and the new line, and those that reverse the order of the text after them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A progress bar starts a write by returning to the start of its line, or moves up in a write of its own.
_BAR_MOVES = re.compile(r"\r|(?:\x1b\[A)+\Z")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # libraries put them in their logs, where they are left out


def as_text(text: str) -> str:
    """With each control character written as Python would write it."""
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


@contextmanager
def text_only_output() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is escaped, as on stderr
        sys.stdout.reconfigure(errors="backslashreplace")
    out, err = _TextOnly(sys.stdout, is_log=False), _TextOnly(sys.stderr, is_log=True)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        yield


class _TextOnly:
    def __init__(self, stream: TextIO, is_log: bool) -> None:
        self._stream, self._is_log = stream, is_log

    def write(self, text: str) -> int:
        if self._is_log:
            start = move.end() if (move := _BAR_MOVES.match(text)) else 0
            self._stream.write(text[:start] + as_text(_COLOURS.sub("", text[start:])))
        else:
            self._stream.write(as_text(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
