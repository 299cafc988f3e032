"""Production's requirements: a new version takes them over, and may not quietly ask for less."""

import logging
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dcbm.common.words import joined
from dcbm.data.dataset import Dataset
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.method.core.config import TrainConfig
from dcbm.models.bundles import read_manifest
from dcbm.models.registry import production_version
from dcbm.store.base import Store
from dcbm.training.settings import typed
from dcbm.training.tasks import check_trainable

Requirements = dict[str, Any]  # some of the settings min_recall, recall_confidence, error_level and prevalence

logger = logging.getLogger(__name__)


def inherit(store: Store, name: str, dataset: Dataset, config: TrainConfig, given: Mapping[str, Any]) -> Requirements:
    """The changes to `config` that keep what production requires. `given` are the settings as the user wrote them.

    A requirement that is among them stays as it is there, also if it is 0, which lifts it.
    """
    try:
        if (version := production_version(store, name)) is None:
            return {}
        theirs = read_manifest(store, name, version).train_config
    except (DamagedError, NotFoundError) as error:
        logger.warning("No requirement is inherited from production, which cannot be read: %s", error)
        return {}
    named = typed("min_recall", given.get("min_recall", {}))
    recalls = {label: recall for label, recall in theirs.min_recall.items() if label not in named}
    inherited: Requirements = {"min_recall": recalls} if recalls else {}
    if theirs.recall_confidence and "recall_confidence" not in given and (recalls or config.min_recall):
        inherited["recall_confidence"] = theirs.recall_confidence
    if theirs.error_level and "error_level" not in given:
        inherited["error_level"] = theirs.error_level
    if theirs.prevalence and "prevalence" not in given:
        inherited["prevalence"] = theirs.prevalence
    if not inherited:
        return {}
    changes: Requirements = inherited | {"min_recall": {**recalls, **config.min_recall}}
    source = f"from {name}@{version}, which is in production: {in_words(inherited)}"
    lifting = f"add {_lifting_flags(inherited)}"
    try:
        check_trainable(dataset, replace(config, **changes))
    except DCBMError as error:
        check_trainable(dataset, config)  # a fault of the user's own settings is told as that
        raise DCBMError(f"The new version inherits {source}. {error}\nTo do without, {lifting}.") from None
    logger.info("The new version inherits %s. To do without, %s.", source, lifting)
    return changes


def lost_requirements(production: TrainConfig, candidate: TrainConfig) -> Requirements:
    """Those of production that the candidate lacks, or has in a weaker form."""
    recalls = {
        label: recall for label, recall in production.min_recall.items() if candidate.min_recall.get(label, 0) < recall
    }
    lost: Requirements = {"min_recall": recalls} if recalls else {}
    if candidate.recall_confidence < production.recall_confidence:
        lost["recall_confidence"] = production.recall_confidence
    if production.error_level and not 0 < candidate.error_level <= production.error_level:
        lost["error_level"] = production.error_level
    if production.prevalence and not candidate.prevalence:
        lost["prevalence"] = production.prevalence
    return lost


def in_words(requirements: Requirements) -> str:
    words = [f"a recall of {100 * each:g}% for {label!r}" for label, each in requirements.get("min_recall", {}).items()]
    if confidence := requirements.get("recall_confidence"):
        words.append(f"{100 * confidence:g}% confidence in the recalls")
    if level := requirements.get("error_level"):
        words.append(f"an error level of {100 * level:g}%")
    words += [
        f"a prevalence of {100 * each:g}% for {name!r}" for name, each in requirements.get("prevalence", {}).items()
    ]
    return joined(words, most=12)


def _lifting_flags(requirements: Requirements) -> str:
    flags = [f"--min-recall {shlex.quote(f'{label}=0')}" for label in requirements.get("min_recall", {})]
    lifted = {name: "'{}'" if name == "prevalence" else "0" for name in requirements if name != "min_recall"}
    return " ".join([*flags, *(f"--setting {name}={value}" for name, value in lifted.items())])
