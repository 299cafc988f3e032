"""What each method of a comparison may search."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import DEFAULT_METHOD, TrainConfig
from dcbm.method.families import FAMILIES
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.files import Config, load_definition

DEFAULT_TRIALS = 8


def contenders(
    methods: Sequence[str] | None, config: Config, train: Mapping[str, Any], **overrides: Any
) -> dict[str, SweepDefinition]:
    """A sweep for DCBM and for each of `methods`. `train` and `overrides` are as for `load_definition`."""
    for method in methods or ():
        if method not in FAMILIES:
            raise DCBMError(unknown_name("method", method, FAMILIES))
    shared = load_definition(config, train=train, **overrides)
    if "method" in shared.train:
        raise DCBMError("A comparison sets each sweep's method itself. Choose the baselines with --methods.")
    if shared.time_budget:
        raise DCBMError("A time_budget would give the methods unequal numbers of trials. Use `trials` instead.")
    return {
        method: load_definition(config or _default(method, shared), train=_settings(method, shared, train), **overrides)
        for method in FAMILIES
        if methods is None or method in (DEFAULT_METHOD, *methods)
    }


def _settings(method: str, shared: SweepDefinition, given: Mapping[str, Any]) -> dict[str, Any]:
    """Baselines cannot be cross-fitted, so DCBM is not either, unless that is asked for: it would see more rows."""
    if method == DEFAULT_METHOD:
        return {**given, "method": method, "cross_fit": shared.train.get("cross_fit", 0)}
    own = ("head", "cross_fit", "readers", *FAMILIES[DEFAULT_METHOD].own_settings)
    return {**{name: value for name, value in given.items() if name not in own}, "method": method}


def _default(method: str, sweep: SweepDefinition) -> dict[str, Any]:
    """The space of `dcbm sweep`, widened to where baselines do best. Settings that a method ignores drop out later."""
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
