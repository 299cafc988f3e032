"""Running the paper's experiments, as one sweep for each model."""

from dcbm.data.subsets import CUB_CONCEPTS
from dcbm.method.core.config import TrainConfig
from dcbm.method.paper.family import PLAIN
from dcbm.research.paper.linear_experiment import linear_experiment
from dcbm.research.paper.records import ArmResult, Experiments, planned
from dcbm.research.paper.scores import measure_for_paper
from dcbm.research.paper.spaces import Recipe
from dcbm.research.results import read_results, save_result
from dcbm.research.winners import measure_winners, search_outcome, unusual_settings
from dcbm.training.tasks import Task
from dcbm.tune.sweep import Conclusion, Sweep


def run_experiments(task: Task, recipe: Recipe, *, retry_failed: bool = False) -> Experiments:
    """Run what is missing, and store the result."""
    tasks = _subsets(task, recipe.size.shares)
    sweeps = {(arm, share): Sweep(tasks[share], recipe.definition(arm)) for arm, share in planned(list(tasks))}
    measure_winners(list(sweeps.values()), Conclusion("paper", measure_for_paper, recipe.size.seeds), retry_failed)
    earlier = next(read_results(task.store, task.dataset.reference, Experiments), None)
    experiments = Experiments(
        dataset=task.dataset.reference,
        backbone=task.backbone.name,
        size=recipe.name,
        settings=unusual_settings(recipe.shared.base, TrainConfig(**PLAIN)),
        shares=[(share, len(subset.dataset.concepts)) for share, subset in tasks.items()],
        results=[
            ArmResult(arm=arm, share=share, seeds=sweep.conclusions, **search_outcome(sweep))
            for (arm, share), sweep in sweeps.items()
        ],
        linear=earlier.linear if earlier else linear_experiment(),
    )
    save_result(task.store, experiments.dataset, experiments)
    return experiments


def _subsets(task: Task, shares: tuple[float, ...]) -> dict[float, Task]:
    """The paper's own subsets of CUB's concepts, or drawn ones. Of shares that keep as many, the first counts."""
    is_cub = {concept.name for concept in task.dataset.concepts} == set(CUB_CONCEPTS)
    by_count: dict[int, tuple[float, Task]] = {}
    for share in shares:
        subset = task.with_concepts(f"cub-{round(100 * share)}" if is_cub and share < 1 else share)
        by_count.setdefault(len(subset.dataset.concepts), (share, subset))
    return dict(by_count.values())
