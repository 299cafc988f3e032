"""The demo's pictures."""

from dcbm.data.demo.flowers import write_demo

__all__ = ["write_demo"]
