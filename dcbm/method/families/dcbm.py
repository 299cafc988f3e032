"""DCBM on the concepts' values: the paper's two heads, exact answers, and cross-fitting."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, cast

from dcbm.method.config import TrainConfig
from dcbm.method.families.base import Family, Networks
from dcbm.method.fit.objective import Objective
from dcbm.method.fit.value_choices import SUPPORT_PENALTIES, best_candidate, finish_model
from dcbm.method.fitted import Choices, FittedModel
from dcbm.method.metrics import accuracy, score
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows, TrainingData
from dcbm.method.support import fit_regression
from dcbm.method.value_model import ValueModel
from dcbm.method.value_network import ValueNetwork, ValueObjective

_FEW_ROWS = 1000  # below this, a hidden layer has to earn its place
_MIN_STEPS = 60
_HEAD_RATE_FACTOR = 10.0


class DCBMOnValues(Family):
    title = "DCBM"
    defaults: Mapping[str, Any] = {"epochs": 15, "batch_size": 128}
    network = ValueNetwork
    takes_signs = True
    cross_fits = True

    def candidates(self, config: TrainConfig, data: TrainingData) -> list[TrainConfig]:
        can_choose = config.hidden_dim and len(data.train) < _FEW_ROWS and not (config.finetune or config.refit)
        return [replace(config, hidden_dim=0), config] if can_choose else [config]

    def min_steps(self, config: TrainConfig) -> int:
        return math.ceil(_MIN_STEPS / config.epochs)

    def head_optimiser(self, config: TrainConfig) -> dict[str, float]:
        return {"factor": _HEAD_RATE_FACTOR, "weight_decay": 0.0}

    def start(self, network: DCBM, data: TrainingData, config: TrainConfig) -> None:
        network = cast(ValueNetwork, network)
        network.scales = network.attributes.of_concept[[scale[0] for scale in data.scales]]
        network.start_from(fit_regression(data, config, SUPPORT_PENALTIES[0]))

    def objective(self, network: DCBM, config: TrainConfig, rows: Rows) -> Objective:
        return ValueObjective(network, config, rows)

    def score(self, networks: Networks, data: TrainingData, config: TrainConfig) -> dict[str, float | None]:
        model, val = best_candidate(cast(list[list[ValueNetwork]], networks), data, config), data.val
        encoding = model.encode_rows(val)
        corrected = accuracy(model.answer(encoding, val.concepts).labels, val.labels)
        return asdict(score(val, model.answer(encoding), model.attributes)) | {"corrected_accuracy": corrected}

    def finish(self, networks: Networks, data: TrainingData, config: TrainConfig) -> FittedModel:
        model = best_candidate(cast(list[list[ValueNetwork]], networks), data, config)
        finish_model(model, data, config)
        return model

    def blank_model(self, config: TrainConfig, choices: Choices, build: Callable[[TrainConfig], DCBM]) -> FittedModel:
        chosen = replace(config, hidden_dim=choices.hidden_dim or 0)
        return ValueModel([cast(ValueNetwork, build(chosen)) for _ in range(choices.folds or 1)], choices)
