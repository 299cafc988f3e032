"""The options of `dcbm similar`."""

from typing import Annotated

from dcbm.options.base import Flag, WorkspaceOptions


class SimilarOptions(WorkspaceOptions):
    label: Annotated[str | None, Flag("Also list the nearest that have this label.", "CLASS")] = None
    concept: Annotated[str | None, Flag("Also list the nearest with each value of this concept.", "NAME")] = None
    count: Annotated[int, Flag("How many in each list.", "N")] = 4
