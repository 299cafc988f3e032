"""A stored model, ready to answer."""

from dcbm.models.bundles import load_bundle
from dcbm.models.predictor import Predictor
from dcbm.store.workspace import Workspace, open_workspace


def load(model: str, *, workspace: Workspace = None) -> Predictor:
    """NAME for production, or NAME@N. The result has `predict`, `intervene` and `rectify`."""
    store = open_workspace(workspace)
    return Predictor(store, load_bundle(store, model))
