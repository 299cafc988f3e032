"""The options of `dcbm run` and `dcbm demo`, which are those of their steps."""

from typing import Annotated

from dcbm.options.base import Flag, WorkspaceOptions
from dcbm.options.importing import ImportOptions
from dcbm.options.models import PromoteAnyway
from dcbm.options.serving import DEFAULT_PORT, HostOptions
from dcbm.options.training import Backbone, SweepOptions, Trials


class _LastStepOptions(HostOptions, WorkspaceOptions):
    port: Annotated[int | None, Flag("0 takes any free port.", shown_default=f"{DEFAULT_PORT}; any with --exit")] = None
    exit: Annotated[bool, Flag("Call each route once, print the answers and stop.")] = False


class RunOptions(_LastStepOptions, SweepOptions, ImportOptions):
    name: Annotated[str, Flag("Of the dataset and the model.")]
    force: PromoteAnyway = False
    promote: bool = False  # without a sweep's flag, since a run always promotes


class DemoOptions(_LastStepOptions):
    trials: Trials = None
    backbone: Backbone = None
