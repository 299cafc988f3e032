"""`dcbm evaluate`."""

from dcbm.evaluation.runs import evaluate_bundle
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import load_bundle
from dcbm.store.workspace import Workspace, open_workspace


def evaluate(
    model: str,
    *,
    split: str = "test",
    dataset: str | None = None,
    other_subjects: bool = False,
    folds: int | None = None,
    workspace: Workspace = None,
) -> Evaluation:
    """Score a model on a split of its own dataset, or of another whose classes and concepts have the same names.

    Rows of another dataset that share an image or a subject's id with what the model learned from are left out.
    `other_subjects` says that the same ids name other subjects there.

    With `folds`, train its settings afresh in that many, and score every row of its dataset once. No model is stored.
    """
    store = open_workspace(workspace)
    return evaluate_bundle(store, load_bundle(store, model), split, dataset, folds, other_subjects)
