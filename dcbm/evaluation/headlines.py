"""A headline score, as the terminal, the report and the model card all show it."""

from dataclasses import dataclass

from dcbm.common.uncertainty import Interval

_DECIMALS = (
    "auroc",
    "auroc:inputs",
    "auroc:added",
    "auroc:image",
    "js",
    "kappa",
    "corrected_kappa",
    "mean_error",
    "model_kappa",
    "reader_kappa",
)  # the others are shares of rows


@dataclass(frozen=True)
class Headline:
    name: str  # as in `Evaluation.intervals`
    title: str
    meaning: str
    value: float
    interval: Interval | None
    guessed: float | None

    def shown(self, value: float | None) -> str:
        return "-" if value is None else f"{value:z.3f}" if self.name in _DECIMALS else f"{value:.1%}"

    @property
    def cells(self) -> tuple[str, str, str]:
        """The value, its interval, and what guessing scores."""
        interval = " to ".join(map(self.shown, self.interval)).replace("% to", " to") if self.interval else "-"
        return self.shown(self.value), interval, self.shown(self.guessed)
