"""One JSON object a line, on stderr."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

_NAME = "dcbm.serve"


def log_line(level: str, event: str, **fields: Any) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "level": level, "event": event, **fields}) + "\n"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = "".join(traceback.format_exception(record.exc_info[1]))
        return log_line(record.levelname.lower(), record.getMessage(), **fields).rstrip()


def log_as_json() -> None:
    """For a replica's process. A record's `extra={"fields": {...}}` become keys."""
    sys.stderr = sys.__stderr__  # Serve diverts it into a log of its own, in another format
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logger = logging.getLogger(_NAME)
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


class AccessLog:
    """Lines wait for `flush`, since a write for each would cost a tenth of an intervention. Server errors do not."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, status: int, **fields: Any) -> None:
        level = "info" if status < 400 else "error" if status == 500 else "warning"
        self._lines.append(log_line(level, "request", status=status, **fields))
        if level == "error":
            self.flush()

    def flush(self) -> None:
        if self._lines:
            lines, self._lines = self._lines, []
            sys.stderr.write("".join(lines))
            sys.stderr.flush()
