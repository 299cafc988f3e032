"""The `dcbm` command as a user meets it: exit code, stdout and stderr."""

import contextlib
import io
import json
import logging
from dataclasses import dataclass
from unittest.mock import patch

from dcbm.cli.main import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def dcbm_command(*arguments):
    """Runs in this process, which saves importing torch again."""
    out, err, logger = io.StringIO(), io.StringIO(), logging.getLogger("dcbm")
    with (
        patch("sys.argv", ["dcbm", *map(str, arguments)]),
        patch.multiple(logger, handlers=[], propagate=True, level=logger.level),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Outcome(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")
