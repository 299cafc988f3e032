"""`dcbm compare`."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from dcbm.backbones.own import backbone_name
from dcbm.cluster import ray_session
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.errors import DCBMError
from dcbm.research.comparison.records import MethodScores
from dcbm.research.comparison.spaces import contenders
from dcbm.store.workspace import Workspace, open_workspace
from dcbm.training.tasks import KeptConcepts, check_trainable, training_on
from dcbm.tune.files import Config

MAX_SEEDS = 100


def compare(
    dataset: str,
    *,
    methods: str | Sequence[str] | None = None,
    trials: int | None = None,
    seeds: int = 3,
    backbone: str | nn.Module | None = None,
    keep_concepts: KeptConcepts = None,
    config: Config = None,
    metric: str | None = None,
    seed: int | None = None,
    plain: bool = False,
    retry_failed: bool = False,
    address: str | None = None,
    workspace: Workspace = None,
    **settings: Any,
) -> list[MethodScores]:
    """Tune DCBM and the baselines alike on validation rows, and score each winner on test rows. No model is stored.

    `methods` are the baselines, by default all eight. Each gets `trials` trials, and its winner `seeds` seeds. `config`
    is a sweep's definition for all of them, and `settings` are training settings that all share, such as `finetune`.
    The same call again resumes, and `dcbm report` shows the result.
    """
    store = open_workspace(workspace)
    check_seeds(seeds)
    definitions = contenders(
        [methods] if isinstance(methods, str) else methods,
        config,
        settings,
        trials=trials,
        backbone=backbone_name(store, backbone),
        seed=seed,
        plain=plain or None,
        selection={"metric": metric},
    )
    loaded = select_concepts(load_dataset(store, dataset), keep_concepts)
    check_trainable(loaded, definitions["dcbm"].base)
    check_testable(loaded)
    with training_on(store, dataset, "a comparison"), ray_session(address):
        # Ray Tune is slow to import, and the mistakes above are reported without it.
        from dcbm.research.comparison.runs import run_comparison
        from dcbm.tune.driver import prepare_on_cluster

        task = prepare_on_cluster(store, loaded.reference, definitions["dcbm"], keep_concepts)
        return run_comparison(task, definitions, seeds, retry_failed=retry_failed).methods


def check_seeds(seeds: int) -> None:
    if not 1 <= seeds <= MAX_SEEDS:
        raise DCBMError(f"--seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")


def check_testable(dataset: Dataset) -> None:
    if not len(dataset.rows_of("test")):
        raise DCBMError(f"{dataset.reference} has no test rows to score the methods on. Import it again with some.")
