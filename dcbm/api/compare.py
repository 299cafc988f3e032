"""`dcbm compare`."""

import logging

from dcbm.api.sweep import sweep_keys
from dcbm.cluster import ray_session
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import fair_test_rows
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.errors import DCBMError
from dcbm.options.base import takes_options
from dcbm.options.training import CompareOptions
from dcbm.research.comparison.records import MethodScores
from dcbm.research.comparison.spaces import contenders
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import check_trainable, training_on

logger = logging.getLogger(__name__)


@takes_options
def compare(dataset: str, *, options: CompareOptions) -> list[MethodScores]:
    """Tune DCBM and the baselines alike on validation rows, and score each winner on test rows. No model is stored.

    `config` may be a mapping with a sweep file's keys. `settings` are training settings that all methods share, such as
    `finetune`. The same call again resumes, and `dcbm report` shows the result.
    """
    store = open_workspace(options.workspace)
    methods = [options.methods] if isinstance(options.methods, str) else options.methods
    keys = sweep_keys(store, options) | {"selection": {"metric": options.metric}}
    definitions = contenders(methods, options.config, **keys)
    loaded = select_concepts(load_dataset(store, dataset), options.keep_concepts)
    definitions = {method: definition.for_label(loaded.ordered) for method, definition in definitions.items()}
    check_trainable(loaded, definitions["dcbm"].base)
    check_testable(loaded)
    with training_on(store, dataset, "a comparison"), ray_session(options.address):
        # Ray Tune is slow to import, and the mistakes above are reported without it.
        from dcbm.research.comparison.runs import run_comparison
        from dcbm.tune.driver import prepare_on_cluster

        task = prepare_on_cluster(store, loaded.reference, definitions["dcbm"], options.keep_concepts)
        return run_comparison(task, definitions, options.seeds, retry_failed=options.retry_failed).methods


def check_testable(dataset: Dataset) -> None:
    if not len(dataset.rows_of("test")):
        raise DCBMError(f"{dataset.reference} has no test rows to score the methods on. Import it again with some.")
    if left_out := int((~fair_test_rows(dataset)).sum()):
        logger.warning("Test rows that share an image or a subject with another split are not scored: %d.", left_out)
