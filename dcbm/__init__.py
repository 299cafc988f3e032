"""Image classifiers that explain themselves in concepts and take corrections from experts."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `dcbm --help` and the client never load torch or Ray.
_HOMES = {
    "Client": "dcbm.client",
    "DCBM": "dcbm.method.network",
    "DCBMError": "dcbm.errors",
    "compare": "dcbm.api.comparing",
    "compare_importance": "dcbm.api.importance",
    "concept_importance": "dcbm.api.importance",
    "delete_reviews": "dcbm.api.feedback",
    "evaluate": "dcbm.api.evaluating",
    "export_reviews": "dcbm.api.feedback",
    "import_dataset": "dcbm.api.importing",
    "list_models": "dcbm.api.registry",
    "list_reviews": "dcbm.api.feedback",
    "load": "dcbm.api.predicting",
    "merge_reviews": "dcbm.api.feedback",
    "predict_files": "dcbm.api.batch",
    "promote": "dcbm.api.registry",
    "review_queue": "dcbm.api.queueing",
    "rollback": "dcbm.api.registry",
    "run": "dcbm.api.running",
    "start_service": "dcbm.api.serving",
    "sweep": "dcbm.api.sweeping",
    "train": "dcbm.api.training",
    "write_report": "dcbm.api.reporting",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dcbm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
