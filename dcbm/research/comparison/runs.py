"""A comparison is one sweep for each method, all with the same budget, whose winners are scored on test rows."""

from collections.abc import Mapping
from dataclasses import replace

from dcbm.method.core.config import DEFAULT_METHOD
from dcbm.research.comparison.records import Comparison, Tested, save_comparison
from dcbm.research.comparison.scores import judge, score_on_test
from dcbm.research.winners import measure_winners, search_outcome, unusual_settings
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.optuna_study import propose
from dcbm.tune.sweep import Conclusion, Sweep


def run_comparison(
    task: Task, definitions: Mapping[str, SweepDefinition], seeds: int, *, retry_failed: bool = False
) -> Comparison:
    """Run what is missing, and store the result. `definitions` is by method, and has one for dcbm."""
    sweeps = {method: Sweep(task, definition) for method, definition in definitions.items()}
    for sweep in sweeps.values():
        _plan_narrowest(sweep)
    measure_winners(list(sweeps.values()), Conclusion("test-scores", score_on_test, seeds), retry_failed)
    runs = {method: [Tested.model_validate(run) for run in sweep.conclusions] for method, sweep in sweeps.items()}
    base, usual_head = definitions[DEFAULT_METHOD].base, train_config({}).head
    comparison = Comparison(
        dataset=task.dataset.reference,
        backbone=task.backbone.name,
        concepts=[concept.name for concept in task.dataset.concepts],
        settings=unusual_settings(base, replace(train_config({"head": base.head}), head=usual_head, cross_fit=0)),
        methods=[judge(method, runs, task.dataset, **search_outcome(sweep)) for method, sweep in sweeps.items()],
    )
    save_comparison(task.store, comparison)
    return comparison


def _plan_narrowest(sweep: Sweep) -> None:
    """Trial 2 is trial 1 without its hidden layer. On good features that is often best, so it is not left to chance."""
    definition = sweep.definition
    widths = definition.searched.get("hidden_dim")
    if definition.search == "tpe" and definition.wanted_trials > 1 and isinstance(widths, list):
        first = propose(definition, 1, [], [])
        if first["hidden_dim"] != widths[0] and 2 not in sweep.ledger.plans:
            sweep.ledger.claim(2, first | {"hidden_dim": widths[0]})
