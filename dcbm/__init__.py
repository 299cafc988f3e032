"""Image classifiers that explain themselves in concepts and take corrections from experts."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `dcbm --help` and the client never load torch or Ray.
_HOMES = {
    "Client": "dcbm.client",
    "DCBM": "dcbm.method.paper.network",
    "DCBMError": "dcbm.errors",
    "adapt": "dcbm.api.sites",
    "add_backbone": "dcbm.api.backbones",
    "add_concept": "dcbm.api.questions",
    "audit": "dcbm.api.questions",
    "check_promises": "dcbm.api.sites",
    "check_shift": "dcbm.api.sites",
    "clean": "dcbm.api.upkeep",
    "compare": "dcbm.api.compare",
    "compare_importance": "dcbm.api.importance",
    "concept_gaps": "dcbm.api.gaps",
    "concept_importance": "dcbm.api.importance",
    "delete_concept": "dcbm.api.questions",
    "delete_dataset": "dcbm.api.upkeep",
    "delete_model": "dcbm.api.upkeep",
    "delete_reviews": "dcbm.api.reviews",
    "delete_worklist": "dcbm.api.worklists",
    "doctor": "dcbm.api.doctor",
    "erase": "dcbm.api.upkeep",
    "evaluate": "dcbm.api.evaluate",
    "export_model": "dcbm.api.export",
    "export_reviews": "dcbm.api.reviews",
    "import_dataset": "dcbm.api.import_dataset",
    "import_model": "dcbm.api.export",
    "list_answers": "dcbm.api.questions",
    "list_concepts": "dcbm.api.questions",
    "list_datasets": "dcbm.api.upkeep",
    "list_models": "dcbm.api.models",
    "list_reviews": "dcbm.api.reviews",
    "list_worklists": "dcbm.api.worklists",
    "load": "dcbm.api.load",
    "merge_reviews": "dcbm.api.reviews",
    "predict_files": "dcbm.api.predict",
    "promote": "dcbm.api.models",
    "readmit": "dcbm.api.upkeep",
    "review_agreement": "dcbm.api.reviews",
    "review_queue": "dcbm.api.queue",
    "rollback": "dcbm.api.models",
    "run": "dcbm.api.run",
    "set_thresholds": "dcbm.api.threshold",
    "settle_review": "dcbm.api.reviews",
    "shadow": "dcbm.api.models",
    "similar_cases": "dcbm.api.similar",
    "start_service": "dcbm.api.serve",
    "sweep": "dcbm.api.sweep",
    "train": "dcbm.api.train",
    "workspace_space": "dcbm.api.upkeep",
    "write_report": "dcbm.api.report",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dcbm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
