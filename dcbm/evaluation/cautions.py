"""What a reader who sees only the top of the report should know."""

from collections.abc import Iterator

from dcbm.evaluation.corrections import MISTAKEN_SHARE, InterventionScores
from dcbm.evaluation.direction_table import DirectionTable
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import ModelManifest
from dcbm.words import counted

_MAX_LEAKAGE = 0.05
_MIN_EXPLAINED = 0.9
_MIN_RECALL = 0.5
_MIN_AGREEMENT = 0.9
_MAX_LOST_TO_MISTAKES = 0.05


def cautions(manifest: ModelManifest, scores: Evaluation, directions: DirectionTable | None) -> Iterator[str]:
    if scores.split == "train" or (scores.split == "val" and manifest.train_config.refit):
        yield "The model learned from these rows, so the scores flatter it."
    if scores.label_accuracy <= scores.commonest.label_accuracy:
        yield f"It is no more accurate than always answering {scores.commonest.label}."
    if missed := [one for one in scores.classes if one.recall is not None and one.recall < _MIN_RECALL]:
        worst = min(missed, key=lambda one: one.recall or 0)
        yield (
            f"It misses most images of {counted(len(missed), 'class', 'classes')}. "
            f"The worst is {worst.name}, with a recall of {worst.recall:.0%}."
        )
    if scores.leakage and scores.leakage.leakage > _MAX_LEAKAGE:
        yield (
            f"Leakage is {100 * scores.leakage.leakage:.0f} points: the label is read from more than the concepts' yes "
            "or no. The default head, which reads their values, cannot do that."
        )
    if scores.explained_share is not None and scores.explained_share < _MIN_EXPLAINED:
        # Raising beta would lift the figure of a head that reads logits, but only by leaking.
        where = f" `dcbm gaps {scores.model}` shows what they miss." if manifest.gaps else ""
        yield f"The concepts explain only {scores.explained_share:.0%} of the answers.{where}"
    if scores.intervention:
        yield from _about_corrections(scores.intervention)
    if directions and directions.seeds > 1 and directions.strong_agreement < _MIN_AGREEMENT:
        yield (
            f"Other seeds reverse {1 - directions.strong_agreement:.0%} of the concepts' strong pushes, so do not read "
            "those as findings. Declare the signs that you know."
        )
    if labelled := sum(concept.model_labelled for concept in manifest.concepts):
        yield (
            f"Model-labelled concepts: {labelled} of {len(manifest.concepts)}. "
            "Their scores show agreement with the model that labelled them, not with people."
        )


def _about_corrections(scores: InterventionScores) -> Iterator[str]:
    before, after, mistaken = scores.curve[0], scores.curve[-1], scores.curve_with_mistakes[-1]
    if after.errors > before.errors:
        yield f"Correcting every concept raises the label errors from {before.errors:,} to {after.errors:,}."
    if before.label_accuracy - mistaken.label_accuracy > _MAX_LOST_TO_MISTAKES:
        yield (
            f"It trusts its experts: if they answer every question and {MISTAKEN_SHARE:.0%} of the answers are wrong, "
            f"accuracy falls to {mistaken.label_accuracy:.0%}. Have them correct only what they are sure of."
        )
