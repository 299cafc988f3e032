"""Every family by the name of its method, and which settings go with which."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import DEFAULT_METHOD, TrainConfig
from dcbm.method.core.family import Family
from dcbm.method.core.fitted import FittedModel
from dcbm.method.dcbm.family import ValueFamily
from dcbm.method.dcbm.model import ValueChoices
from dcbm.method.paper.baselines import BASELINES
from dcbm.method.paper.ensemble import Ensemble
from dcbm.method.paper.family import PLAIN, PaperDCBM
from dcbm.method.paper.model import LogitChoices, LogitModel

FAMILIES: dict[str, Family] = {DEFAULT_METHOD: ValueFamily(), **BASELINES}

AnyChoices = ValueChoices | LogitChoices

_PAPER_DCBM = PaperDCBM()


def family_of(config: TrainConfig) -> Family:
    """Raises if the family cannot do what the configuration asks."""
    family = _named(config.method, config.head)
    usual = TrainConfig()
    _check_settings(family, (name for name, value in vars(config).items() if value != getattr(usual, name)))
    if config.cross_fit not in ("auto", 0) and not family.cross_fits:
        raise DCBMError("cross_fit needs a head that reads values. Leave it out.")
    if config.signs and not family.takes_signs:
        raise DCBMError("signs need the method dcbm or joint. Leave them out.")
    return family


def configure(settings: Mapping[str, Any], *, plain: bool = False, searched: Iterable[str] = ()) -> TrainConfig:
    """The settings given, and their family's defaults for the rest. With `plain`, the rest follow the paper."""
    chosen = {**(PLAIN if plain else {}), **settings}
    head = chosen.get("head", "auto")
    family = _named(chosen.get("method", DEFAULT_METHOD), head)
    if head == "auto":  # whoever names the head may well pass on every setting of a stored model
        _check_settings(family, [*settings, *searched])
    config = TrainConfig(**{**family.defaults, **chosen, "head": family.head})
    family_of(config)
    return config


def joined(models: Sequence[FittedModel]) -> FittedModel:
    """A baseline's models of several folds, as one. The default model has its folds inside, and so comes alone."""
    return models[0] if len(models) == 1 else Ensemble(cast(Sequence[LogitModel], models))


def _named(method: str, head: str) -> Family:
    if method not in FAMILIES:
        raise DCBMError(unknown_name("method", method, FAMILIES))
    family = _PAPER_DCBM if (method, head) == (DEFAULT_METHOD, _PAPER_DCBM.head) else FAMILIES[method]
    if head not in ("auto", family.head):
        raise DCBMError(f"The method {method} has no head that reads {head}. Leave out head.")
    return family


def _check_settings(family: Family, names: Iterable[str]) -> None:
    other = _PAPER_DCBM if family is FAMILIES[DEFAULT_METHOD] else FAMILIES[DEFAULT_METHOD]
    for name in names:
        if name in other.own_settings:
            raise DCBMError(
                f"{name} is a setting of a head that reads {other.head}, and this one reads {family.head}. "
                f"Leave it out, or train the method {DEFAULT_METHOD} with the setting head={other.head}."
            )
