"""Concepts from words: a vision-language model labels the images that nobody annotated."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

DEFAULT_PHRASE_MODEL = "google/siglip-base-patch16-224"
MAX_PHRASES = 1_000

_MAX_BYTES = 1_000_000


def read_phrases(source: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    """The phrases of a text file, one a line, or of a list; tidied, without blanks, and each once."""
    from_file = isinstance(source, str | os.PathLike)
    lines = _lines(Path(source)) if isinstance(source, str | os.PathLike) else source
    phrases: dict[str, str] = {}
    for line in lines:
        phrase = " ".join(unicodedata.normalize("NFC", line).split())
        if len(phrase) > 1 and phrase[0] == phrase[-1] == '"':  # as a spreadsheet saves one that holds a comma
            phrase = phrase[1:-1].replace('""', '"').strip()
        if phrase:
            phrases.setdefault(phrase.casefold(), phrase)
    if not 0 < len(phrases) <= MAX_PHRASES:
        raise DCBMError(
            f"{source if from_file else 'The list'} has {len(phrases):,} phrases. Give from 1 to {MAX_PHRASES:,}, "
            "one a line, such as: a bird with a yellow belly"
        )
    return list(phrases.values())


def label_with_phrases(store: Store, dataset: Dataset, phrases: Sequence[str], model: str | None = None) -> Dataset:
    """The dataset with one more yes/no concept for each phrase, marked as model-labelled.

    Annotated concepts stay. An earlier model-labelled concept of the same name is replaced.
    """
    # Imported here, so that an import without phrases does not load torch.
    from dcbm.backbones.features import features_of
    from dcbm.backbones.vision_language import load_scorer

    phrases, train = read_phrases(phrases), dataset.rows_of("train")
    annotated = {name for own in dataset.concepts if not own.model_labelled for name in (own.name, own.attribute)}
    if clashes := [phrase for phrase in phrases if phrase in annotated or phrase in dataset.metadata]:
        raise DCBMError(f"The phrase {clashes[0]!r} is also the name of a column. Reword it, or --ignore the column.")
    if len(train) < 2:
        raise DCBMError("Phrases get their thresholds from training rows, and there are fewer than 2. Add some.")
    scorer = load_scorer(store, phrases, model or DEFAULT_PHRASE_MODEL)
    scores = scorer(features_of(store, scorer.backbone.with_rendering(dataset.rendering), dataset.images))
    values = (scores > thresholds(scores[train])).astype(np.int8)
    logger.info(
        "%s labelled %d phrases. Check a sample of its labels before relying on them.",
        scorer.backbone.name,
        len(phrases),
    )
    kept = dataset.with_concepts([concept for concept in dataset.concepts if concept.name not in phrases])
    concepts = [*kept.concepts, *(Concept(phrase, model_labelled=True) for phrase in phrases)]
    return replace(kept.with_concepts(concepts), concept_values=np.hstack([kept.concept_values, values]))


def thresholds(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each column, the cut that leaves the least variance within its two sides (Otsu's method)."""
    ordered = np.sort(scores.astype(np.float64), axis=0)
    below = np.arange(1, len(ordered))[:, None]
    separation = (ordered - ordered.mean(axis=0)).cumsum(axis=0)[:-1] ** 2 / (below * (len(ordered) - below))
    last, columns = separation.argmax(axis=0), np.arange(ordered.shape[1])
    return (ordered[last, columns] + ordered[last + 1, columns]) / 2


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise DCBMError(f"{path} is over {_MAX_BYTES:,} bytes. Give a text file with one phrase a line.")
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except OSError as error:
        raise DCBMError(f"Cannot read the phrases in {path}: {error.strerror}. Check the path.") from error
    except UnicodeError:
        raise DCBMError(f"{path} is not UTF-8 text. Save it as plain text in UTF-8, one phrase a line.") from None
    return text.splitlines()
