"""The paper's experiments: which models they need, and what is stored of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, Field

from dcbm.method.families import FAMILIES
from dcbm.research.paper.linear_experiment import LinearFit
from dcbm.store.records import Record
from dcbm.tune.records import Params, Scores

BETAS = (0.0, 0.01, 0.1, 1.0, 10.0)
WIDTHS = (32, 64, 128, 256, 512)


@dataclass(frozen=True)
class Arm:
    """One model of the experiments. A setting that is None is left to the recipe."""

    method: str
    alpha: float | None = None
    beta: float | None = None
    implicit_dim: int | None = None
    plain: bool = True  # the paper's method, and not our defaults

    @property
    def title(self) -> str:
        if not self.plain:
            return "DCBM, our defaults"
        settings = [f"{name} {value:g}" for name in ("alpha", "beta") if (value := getattr(self, name)) is not None]
        return ", ".join([FAMILIES[self.method].title, *settings])


INDEPENDENT, SEQUENTIAL, STANDARD = Arm("independent"), Arm("sequential"), Arm("standard")
JOINT = Arm("joint", 0.01)
DCBM = Arm("dcbm", 0.1, 1.0, 256)
LOW_ALPHA, LOW_BETA = replace(DCBM, alpha=0.01), replace(DCBM, beta=0.01)
OURS = Arm("dcbm", plain=False)

ACCURACY_ARMS = (
    *(INDEPENDENT, SEQUENTIAL, JOINT, Arm("joint", 0.005), STANDARD, Arm("standard-bottleneck")),
    *(Arm("multitask", 0.1), Arm("cme"), Arm("cbm-auc", 0.1), DCBM, LOW_ALPHA, OURS),
)
INTERVENTION_ARMS = (INDEPENDENT, SEQUENTIAL, JOINT, LOW_BETA, OURS)
RECTIFICATION_ARMS = (INDEPENDENT, SEQUENTIAL, JOINT, DCBM, OURS)
BETA_ARMS = tuple(replace(DCBM, beta=beta) for beta in BETAS)
WIDTH_ARMS = tuple(replace(DCBM, beta=0.1, implicit_dim=width) for width in WIDTHS)


def planned(shares: Sequence[float]) -> list[tuple[Arm, float]]:
    """Each model with its share of the concepts, once. Beta and the width vary at the first and last share only."""
    everywhere = dict.fromkeys((*ACCURACY_ARMS, *INTERVENTION_ARMS, *RECTIFICATION_ARMS))
    plan = [(arm, share) for share in shares for arm in everywhere if arm != STANDARD or share == shares[0]]
    plan += [(arm, share) for share in (shares[0], shares[-1]) for arm in (*BETA_ARMS, *WIDTH_ARMS)]
    return list(dict.fromkeys(plan))


class Measured(BaseModel):
    """One run on the test rows."""

    scores: Scores
    classes: list[tuple[float, float]] = Field(description="The JS and explicit accuracy of each class that has rows.")


class ArmResult(BaseModel):
    arm: Arm
    share: float
    seeds: list[Measured]
    params: Params
    trials: int
    sweep: str


class Experiments(Record):
    FORMAT = "dcbm.experiments"

    dataset: str  # NAME@N
    backbone: str
    size: str
    settings: dict[str, Any]  # the recipe's, where they differ from the paper's method on cached features
    shares: list[tuple[float, int]]  # each with its number of concepts, the largest first
    results: list[ArmResult]
    linear: list[LinearFit]

    def runs(self, arm: Arm, share: float) -> list[Measured]:
        """Standard sees no concepts, so one result stands for every share."""
        return next(r.seeds for r in self.results if r.arm == arm and (r.share == share or arm == STANDARD))

    def values(self, arm: Arm, share: float, score: str) -> list[float]:
        """By seed; none where the score does not apply."""
        return [value for run in self.runs(arm, share) if (value := run.scores.get(score)) is not None]
