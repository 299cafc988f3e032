"""What each method of a comparison may search."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import DEFAULT_METHOD, TrainConfig
from dcbm.method.families import FAMILIES
from dcbm.training.tasks import cross_fit_folds
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.files import Config, load_definition

DEFAULT_TRIALS = 8


def contenders(
    methods: Sequence[str] | None, config: Config, train: Mapping[str, Any], **overrides: Any
) -> dict[str, SweepDefinition]:
    """A sweep for DCBM and for each of `methods`. `train` and `overrides` are as for `load_definition`."""
    # The defaults suit DCBM, so preferring them would hold the baselines back.
    overrides["selection"] = {**overrides.get("selection", {}), "keep_defaults": False}
    for method in methods or ():
        if method not in FAMILIES:
            raise DCBMError(unknown_name("method", method, FAMILIES))
    shared = load_definition(config, train=train, **overrides)
    if "method" in shared.train:
        raise DCBMError("A comparison sets each sweep's method itself. Choose the baselines with --methods.")
    if shared.time_budget:
        raise DCBMError("A time_budget would give the methods unequal numbers of trials. Use `trials` instead.")
    return {
        method: load_definition(config or _default(method, shared), train=_settings(method, train), **overrides)
        for method in FAMILIES
        if methods is None or method in (DEFAULT_METHOD, *methods)
    }


def cross_fitted_alike(
    definitions: Mapping[str, SweepDefinition], dataset: Dataset
) -> tuple[dict[str, SweepDefinition], int]:
    """With the folds that DCBM has on this dataset given to each baseline, and their number. A refit has none."""
    ours, alike = definitions[DEFAULT_METHOD], dict(definitions)
    folds = 0 if ours.base.refit else cross_fit_folds(dataset, ours.for_features)
    for method in definitions.keys() - {DEFAULT_METHOD} if folds else ():
        selection = definitions[method].selection.model_copy(update={"folds": folds})
        alike[method] = definitions[method].model_copy(update={"selection": selection})
    return alike, folds


def _settings(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    own = () if method == DEFAULT_METHOD else ("head", "cross_fit", "readers", *FAMILIES[DEFAULT_METHOD].own_settings)
    return {**{name: value for name, value in given.items() if name not in own}, "method": method}


def _default(method: str, sweep: SweepDefinition) -> dict[str, Any]:
    """The space of `dcbm sweep`, widened to where baselines do best. Settings that a method ignores drop out later."""
    if FAMILIES[method].tunes_itself and not sweep.fine_tunes:
        return {"space": {}, "train": {"epochs": 1}}
    space = {**sweep.space, "alpha": {"low": 0.01, "high": 10, "log": True}}  # Joint's labels gain from a low alpha
    if not sweep.plain:
        width = TrainConfig().hidden_dim
        space["hidden_dim"] = [FAMILIES[method].shared_dim // 4, width]
        space["dropout"] = {"low": 0, "high": 0.6}
    if FAMILIES[method].label_from_implicit:
        space.pop("implicit_dim", None)  # a low rank would be a handicap
    if sweep.fine_tunes:
        space["backbone_rate_factor"] = {"low": 0.003, "high": 0.3, "log": True}
    return {"trials": DEFAULT_TRIALS, "space": space, "selection": {"finalists": 1}}
