"""dcbm doctor."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.common.words import counted
from dcbm.errors import DCBMError

if TYPE_CHECKING:
    from dcbm.cluster.doctor import Check

commands = typer.Typer()


@commands.command("doctor")
def doctor(
    address: Annotated[str | None, typer.Option(help="Check every running node of this Ray cluster.")] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Check versions, GPUs, the workspace and the file limit."""
    from dcbm.api import doctor as api

    checks = api.doctor(address=address, workspace=workspace)
    common.emit(checks, as_json, _show)
    if failed := sum(check.fix is not None for check in checks):
        raise DCBMError(f"{counted(failed, 'check')} failed. Each has its fix above.")


def _show(checks: "list[Check]") -> None:
    for node, own in groupby(checks, lambda check: check.node):
        print(node)
        for check in own:
            print(f"  {'FAILED' if check.fix else 'ok':<7} {check.name:<11} {check.found}")
            if check.fix:
                print(f"{'':22}{check.fix}")
