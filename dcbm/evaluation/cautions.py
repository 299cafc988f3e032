"""What a reader who sees only the top of an evaluation should know. The terminal, report and card all list it."""

import shlex
from collections.abc import Iterator, Sequence

from dcbm.common.uncertainty import clearly_above
from dcbm.common.words import about_unseen, counted, joined, percent_range
from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import pooled_rows
from dcbm.data.readings import attribute_codes
from dcbm.data.slices import slice_name
from dcbm.evaluation.corrections import MISTAKEN_SHARE, InterventionScores
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import ModelManifest

_MAX_LEAKAGE = 0.05
_MIN_EXPLAINED = 0.9
_MIN_CONFIRMED = 0.8  # what an explained answer promises
_MIN_RECALL = 0.5
_MAX_LOST_TO_MISTAKES = 0.05
_MAX_WIDTH = 0.15  # of the label accuracy's interval
_SLICE_MARGIN = 0.05
_MAX_UNCHECKED = 0.1  # of the explained answers


def cautions(manifest: ModelManifest, scores: Evaluation) -> Iterator[str]:
    yield from _against_guessing(manifest, scores)
    if scores.readers and (scores.readers.difference_interval or (0, 0))[1] < 0:
        yield scores.readers.in_words
    yield from _about_recalls(manifest, scores)
    yield from _about_sites(manifest, scores)
    yield from _about_abstention(scores)
    yield from _about_slices(scores)
    yield from _about_concepts(manifest, scores)
    if scores.intervention:
        yield from _about_corrections(scores.intervention)
    if manifest.erasures and not scores.folds:
        yield "Its weights were trained with someone who has since been erased. Train it again to leave them out."
    low, high = scores.intervals["label_accuracy"]
    if high - low > _MAX_WIDTH:
        advice = (
            "Only more cases can narrow that."
            if scores.folds
            else f"`dcbm evaluate {scores.model} --folds 5` scores every row."
        )
        yield f"So few rows say little: its accuracy may be anywhere from {percent_range((low, high))}. {advice}"


def about_answers(dataset: Dataset, positions: Sequence[int]) -> Iterator[str]:
    """What experts have changed in the rows that are scored. A merge lets only blind answers into test rows."""
    test, others = (
        [dataset.images[row] for row in positions if (dataset.splits[row] == "test") == is_test]
        for is_test in (True, False)
    )
    if read := sum(image in dataset.answered for image in test):
        corrected = [dataset.corrected[image] for image in test if image in dataset.corrected]
        columns = joined(sorted({column for own in corrected for column in own}))
        yield (
            f"Experts read {read:,} of the {len(test):,} test rows again, blind: the model did not pick them, and "
            "neither its answers nor the table's were shown. "
            + (
                f"That corrected {counted(len(corrected), 'row')} ({columns}), so scores on versions of the dataset "
                "from before are not comparable."
                if corrected
                else "That changed no value that the table had."
            )
        )
    if audited := sum(image in dataset.corrected for image in others):
        yield (
            f"{audited:,} of these rows were corrected where a model had doubted them, which flatters the scores. "
            "Test rows are never corrected so."
        )


def about_unknown_concepts(manifest: ModelManifest, scores: Evaluation, trained_on: Dataset) -> Iterator[str]:
    """Those that few rows taught, and the explanations that cannot be checked for want of a value."""
    values = trained_on.with_concepts(manifest.concepts).concept_values[pooled_rows(trained_on)]
    described = int((values != UNKNOWN).any(1).sum())
    known = {name: int((codes != UNKNOWN).sum()) for name, codes in attribute_codes(values, manifest.concepts).items()}
    if few := [
        f"{name} ({count:,})" for name, count in known.items() if 2 * count < described and not manifest.imported
    ]:
        yield f"Only some of its {len(values):,} train and val rows have a value for {joined(few)}."
    unscored = [one.name for one in scores.attributes if one.accuracy is None]
    advice = ""
    if unscored and scores.split == "test" and scores.dataset == manifest.dataset:
        command = ["dcbm", "audit", scores.model, "--test-rows", "--column", unscored[0]]
        advice = f" `{shlex.join(command)}` asks experts for it, blind."
    if unscored and len(unscored) < len(scores.attributes):
        yield f"None of these rows has a value for {joined(unscored, 'or')}, so no score covers that.{advice}"
    explained = round((scores.explained_share or 0) * scores.rows)
    if scores.unchecked_explanations > _MAX_UNCHECKED * explained:
        yield (
            f"{scores.unchecked_explanations:,} of the {explained:,} explained answers hang on a value that their row "
            "lacks, and cannot be checked."
            + " The confirmed share is of the others."
            * (scores.confirmed_share is not None)
        )


def _against_guessing(manifest: ModelManifest, scores: Evaluation) -> Iterator[str]:
    guess, interval = scores.commonest, scores.intervals["label_accuracy"]
    if manifest.ordered:
        if (interval := scores.intervals.get("kappa", (1, 1)))[0] <= 0:
            yield (
                f"It is not clearly better than guessing, whose kappa is 0: its own is {scores.kappa:z.2f} "
                f"({interval[0]:z.2f} to {interval[1]:z.2f})."
            )
    elif interval[0] <= guess.label_accuracy:
        how = "no more" if scores.label_accuracy <= guess.label_accuracy else "not clearly more"
        traded = _trade(manifest) if manifest.summary.thresholds else ""
        yield (
            f"It is {how} accurate than always answering {guess.label}: {scores.label_accuracy:.1%} "
            f"({percent_range(interval)}) against {guess.label_accuracy:.1%}.{traded}"
        )


def _trade(manifest: ModelManifest) -> str:
    if manifest.balances_by_thresholds:
        return " It gives up accuracy so that every class counts alike."
    return " Its threshold gives up accuracy for recall."


def _about_recalls(manifest: ModelManifest, scores: Evaluation) -> Iterator[str]:
    present = {one.name: one for one in scores.classes if one.rows}
    for name, wanted in manifest.train_config.min_recall.items():
        if not (one := scores.recalled[name]).rows:
            yield f"None of these rows is {name}, so its required recall is not checked."
            continue
        for score, when in (("case_recall", ""), ("corrected_case_recall", "with every concept corrected it ")):
            if (recall := getattr(one, score)) < wanted - 1e-9:
                interval = scores.intervals[f"{score}:{name}"]
                chance = "more than chance explains" if interval[1] < wanted else "which may be chance"
                yield (
                    f"It must find {100 * wanted:g}% of {name}, and {when}finds {recall:.1%} of "
                    f"{counted(one.cases, 'case')} ({percent_range(interval)}): a miss, {chance}."
                )
                break
    if missed := {
        name: one.recall for name, one in present.items() if one.recall is not None and one.recall < _MIN_RECALL
    }:
        worst = min(missed, key=missed.__getitem__)
        yield (
            f"It misses most images of {counted(len(missed), 'class', 'classes')}. "
            f"The worst is {worst}, with a recall of {missed[worst]:.0%}."
        )


def _about_sites(manifest: ModelManifest, scores: Evaluation) -> Iterator[str]:
    for site in scores.sites:
        for name, wanted in manifest.train_config.min_recall.items():
            if (interval := site.intervals.get(f"case_recall:{name}")) and interval[1] < wanted:
                yield (
                    f"Trained without {scores.folds_by} {site.value}, it finds {site.recalls[name]:.1%} of {name} "
                    f"there ({percent_range(interval)}), and must find {100 * wanted:g}%. "
                    "A new site needs its own threshold."
                )


def _about_abstention(scores: Evaluation) -> Iterator[str]:
    if scores.abstention and (level := scores.abstention.error_level):
        errors = scores.abstention.first.errors_by_class
        intervals = {name: scores.intervals[f"wrong_answers:{name}"] for name in errors}
        if clearly := [name for name in errors if clearly_above(errors[name], intervals[name], level, len(errors))]:
            worst = max(clearly, key=errors.__getitem__)
            yield (
                f"It errs clearly more than its level of {100 * level:g}% on {joined(clearly)}: "
                f"{errors[worst]:.0%} of {worst} get a wrong answer."
            )


def _about_slices(scores: Evaluation) -> Iterator[str]:
    weak = [one for one in scores.slices if one.interval and one.interval[1] < scores.label_accuracy - _SLICE_MARGIN]
    if weak:
        worst = min(weak, key=lambda one: one.label_accuracy)
        others = [slice_name(one.column, one.value) for one in weak if one is not worst]
        yield (
            f"It is clearly weaker where {slice_name(worst.column, worst.value)}: {worst.label_accuracy:.0%} of "
            f"{counted(worst.count, 'row')}, against {scores.label_accuracy:.0%} of all."
            + (f" So it is where {joined(others)}." if others else "")
        )


def _about_concepts(manifest: ModelManifest, scores: Evaluation) -> Iterator[str]:
    yield from about_unseen(manifest.summary.unseen)
    if scores.leakage and scores.leakage.leakage > _MAX_LEAKAGE:
        yield (
            f"Leakage is {100 * scores.leakage.leakage:.0f} points: the label is read from more than the concepts' yes "
            "or no. The default head, which reads their values, cannot do that."
        )
    if scores.explained_share is not None and scores.explained_share < _MIN_EXPLAINED:
        # Raising beta would lift the figure of a head that reads logits, but only by leaking.
        where = f" `dcbm gaps {scores.model}` shows what they miss." if manifest.gaps else ""
        yield f"The concepts explain only {scores.explained_share:.0%} of the answers.{where}"
    confirmed = scores.intervals.get("confirmed_share")
    if confirmed and confirmed[1] < _MIN_CONFIRMED:
        yield (
            f"The true concepts confirm only {scores.confirmed_share:.0%} of the explained answers "
            f"({percent_range(confirmed)}). On these rows the model is too sure of its concepts."
        )
    if scores.following_class:
        yield (
            f"In this dataset the class largely gives away {joined(scores.following_class)}. "
            "A model could score well there by inferring the value from the class, without seeing it."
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
