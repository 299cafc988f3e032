"""`dcbm evaluate`."""

from dcbm.evaluation.runs import evaluate_bundle
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import load_bundle
from dcbm.options.base import takes_options
from dcbm.options.evaluation import EvaluateOptions
from dcbm.store.workspace import open_workspace


@takes_options
def evaluate(model: str, *, options: EvaluateOptions) -> Evaluation:
    """Score a model on a split of its own dataset, or of another whose classes and concepts have the same names.

    Rows of another dataset that share an image or a subject's id with what the model learned from are left out.
    `other_subjects` says that the same ids name other subjects there.

    With `folds`, train its settings afresh in that many, and score every row of its dataset once. No model is stored.
    `folds_by` does so with one fold for each value of a metadata column.
    """
    store = open_workspace(options.workspace)
    bundle = load_bundle(store, model)
    return evaluate_bundle(
        store, bundle, options.split, options.dataset, options.folds, options.other_subjects, options.folds_by
    )
