"""How a model's settings do at a site that they did not learn from, for each site in turn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.common.uncertainty import Interval, share_interval
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.data.slices import slices
from dcbm.errors import DCBMError, unknown_name
from dcbm.evaluation.outcomes import Outcomes
from dcbm.method.core import metrics
from dcbm.method.core.config import MAX_FOLDS


@dataclass(frozen=True)
class Site(metrics.Scores):
    value: str
    rows: int
    recalls: dict[str, float | None]  # the required ones, by case; None without a case
    calibration_error: float | None
    overconfidence: float  # the mean probability of the likeliest class, less how often that is right
    unfamiliar_share: float
    intervals: dict[str, Interval]  # 95%, by the score's name, or as "case_recall:CLASS"


def site_rows(dataset: Dataset, column: str) -> dict[str, NDArray[np.intp]]:
    """A row without a value belongs to no site. It is trained on, and not scored."""
    if column not in dataset.metadata:
        advice = "Import it with that column in --metadata."
        raise DCBMError(f"{unknown_name('metadata column', column, dataset.metadata)} {advice}")
    if not 2 <= (count := len(set(dataset.metadata[column]) - {None})) <= MAX_FOLDS:
        raise DCBMError(f"--folds-by needs a column with 2 to {MAX_FOLDS} values, and {column!r} has {count:,}.")
    every = slices(dataset, np.arange(len(dataset.images)))
    return {value: rows for own, value, rows in every if own == column and value is not None}


def splits_without(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.str_]:
    """A subject who was also seen at another site is kept out of training there too."""
    units = together(dataset)
    return np.where(np.isin(units, units[rows]), "test", "train")


def overconfidence(outcomes: Outcomes, subjects: NDArray[np.intp]) -> tuple[float, Interval]:
    confidences, likeliest = outcomes.answer.logits.softmax(1).max(1)
    said, right = confidences.mean().item(), (likeliest == outcomes.labels).numpy()
    low, high = share_interval(right, subjects) or (0, 1)
    return said - right.mean(), (said - high, said - low)


def site_table(sites: list[Site]) -> tuple[list[str], list[list[str]]]:
    """Headers and cells. Each score has its 95% interval."""
    first = sites[0]
    titles = {"kappa": "Kappa"} if any(site.kappa is not None for site in sites) else {}
    titles |= {"label_accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "auroc": "AUROC"}
    titles |= {f"case_recall:{name}": f"Recall of {name}" for name in first.recalls}
    titles |= {"overconfidence": "Overconfidence", "unfamiliar_share": "Unfamiliar"}

    def cell(site: Site, score: str) -> str:
        value = getattr(site, score) if hasattr(site, score) else site.recalls[score.partition(":")[2]]
        style, interval = "z.2f" if score in ("kappa", "auroc") else "z.0%", site.intervals.get(score)
        spread = f" ({interval[0]:{style}} to {interval[1]:{style}})" if interval else ""
        return "-" if value is None else f"{value:{style}}{spread}"

    rows = [[site.value, f"{site.rows:,}", *(cell(site, score) for score in titles)] for site in sites]
    return ["Left out", "Rows", *titles.values()], rows


def worst_first(sites: list[Site], required: dict[str, float]) -> list[Site]:
    """By how far a required recall is missed, and then by kappa or balanced accuracy."""

    def merit(site: Site) -> tuple[float, float]:
        margins = (found - required[name] for name, found in site.recalls.items() if found is not None)
        return min([0.0, *margins]), site.balanced_accuracy if site.kappa is None else site.kappa

    return sorted(sites, key=merit)
