"""The demo's pictures."""

from dcbm.data.demo.flowers import MARKS_FILE, write_demo

__all__ = ["MARKS_FILE", "write_demo"]
