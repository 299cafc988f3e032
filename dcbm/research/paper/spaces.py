"""How each model of the paper's experiments is searched, at each size."""

from dataclasses import dataclass
from typing import Any

from dcbm.errors import DCBMError, unknown_name
from dcbm.research.paper.records import INTERVENTION_ARMS, RECTIFICATION_ARMS, STANDARD, Arm
from dcbm.research.paper.scores import NO_CORRECTIONS, measures_corrections
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.files import Config, load_definition


@dataclass(frozen=True)
class Size:
    shares: tuple[float, ...]
    seeds: int
    space: dict[str, Any]
    refit: bool = False


SIZES = {
    "small": Size((1.0, 0.2), 1, {"learning_rate": [1e-3], "weight_decay": [4e-4]}),
    "medium": Size((1.0, 0.5, 0.2, 0.1), 3, {"learning_rate": [1e-3, 1e-2], "weight_decay": [4e-4]}),
    "full": Size((1.0, 0.5, 0.2, 0.1), 3, {"learning_rate": [1e-3, 1e-2], "weight_decay": [4e-5, 4e-4]}, refit=True),
}


class Recipe:
    """`config` is a sweep's definition that takes the place of the size's grid, for example to fine-tune."""

    def __init__(self, size: str, config: Config = None) -> None:
        if size not in SIZES:
            raise DCBMError(unknown_name("size", size, SIZES))
        self.name, self.size = size, SIZES[size]
        grid = {
            "search": "grid",
            "early_stopping": False,
            "space": self.size.space,
            "train": {"refit": self.size.refit},
        }
        self._config = config or grid
        self.shared = self.definition(Arm("dcbm"))
        if not measures_corrections(self.shared.base):
            raise DCBMError("The experiments measure decoupling. Take `decoupler: none` out of the configuration.")
        self.definition(STANDARD)  # so that settings which only some methods allow are refused before any work

    def definition(self, arm: Arm) -> SweepDefinition:
        if not arm.plain:  # what `dcbm train` would train, on the same backbone
            return load_definition({"space": {}, "train": {"finetune": self.shared.base.finetune}})
        train = {"method": arm.method, "alpha": arm.alpha, "beta": arm.beta, "implicit_dim": arm.implicit_dim}
        corrected = arm in (*INTERVENTION_ARMS, *RECTIFICATION_ARMS, Arm("dcbm"))
        # The paper chooses by label accuracy alone.
        selection = {"tolerance": 0, "finalists": 1}
        train |= {} if corrected else NO_CORRECTIONS
        return load_definition(self._config, plain=True, train=train, selection=selection)
