"""Every score of some outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dcbm.answers import Unseen
from dcbm.common.notebook import html_paragraphs, html_table
from dcbm.common.uncertainty import Interval
from dcbm.common.words import counted
from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.evaluation import breakdowns, corrections
from dcbm.evaluation.headlines import Headline
from dcbm.evaluation.inputs import InputScores, score_inputs
from dcbm.evaluation.intervals import class_intervals, grade_intervals, score_intervals
from dcbm.evaluation.operating_points import AbstentionScores, OperatingCurve, operating_curve, score_abstention
from dcbm.evaluation.outcomes import Outcomes
from dcbm.evaluation.readers import ReaderComparison, compare_with_readers
from dcbm.evaluation.regions import RegionScore
from dcbm.evaluation.sites import Site, overconfidence
from dcbm.method.core import metrics
from dcbm.method.core.calibration import Bin, reliability
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.fitted import FittedModel, Leakage
from dcbm.method.core.population import population_shares, row_weights, thinned
from dcbm.method.core.thresholds import or_more_name, recall_names


@dataclass(frozen=True)
class Guessing:
    """The scores of always answering with the commonest value among the training rows."""

    label: str
    label_accuracy: float
    balanced_accuracy: float
    concept_accuracy: float | None
    attribute_accuracy: float | None
    mean_error: float | None = None


@dataclass(frozen=True)
class Calibration:
    error: float | None  # the mean gap between confidence and accuracy, over ten bins
    bins: list[Bin]


@dataclass(frozen=True)
class Evaluation(metrics.Scores):
    model: str
    dataset: str
    split: str
    rows: int
    concept_macro_f1: float | None
    explained_share: float | None
    unfamiliar_share: float
    commonest: Guessing
    class_lookup_concept_accuracy: float | None  # if each concept took its commonest value in the predicted class
    leakage: Leakage | None  # from validation rows, as stored with the model
    label_calibration: Calibration
    concept_calibration: Calibration
    classes: list[breakdowns.ClassScore]
    confusion_matrix: list[list[int]]  # [true class][predicted class]
    concepts: list[breakdowns.ConceptScore]
    attributes: list[breakdowns.AttributeScore]
    subjects: breakdowns.SubjectScore | None
    slices: list[breakdowns.SliceScore]
    intervention: corrections.InterventionScores | None
    rectification: corrections.RectificationScores | None
    folds: int | None = None  # if its configuration was trained afresh in so many; `split` is then "all"
    corrected_accuracy: float | None = None  # once an expert has given every concept
    confirmed_share: float | None = None  # of the explained answers, those whose true concepts settle their label
    unchecked_explanations: int = 0  # explained answers that it leaves out, as their rows lack a concept that matters
    corrected_kappa: float | None = None  # of an ordered label, once an expert has given every concept
    or_more: list[breakdowns.ClassScore] = field(default_factory=list)  # each grade and all above it, as one class
    readers: ReaderComparison | None = None
    following_class: list[str] = field(default_factory=list)  # attributes whose true values the class largely gives
    operating_points: list[OperatingCurve] = field(default_factory=list)
    abstention: AbstentionScores | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)  # 95%, by the score's name, or as "recall:CLASS"
    cautions: list[str] = field(default_factory=list)
    regions: list[RegionScore] = field(default_factory=list)
    inputs: InputScores | None = None
    folds_by: str | None = None  # the column whose values were left out in turn
    sites: list[Site] = field(default_factory=list)  # those, the worst first
    assumes_prevalence: bool = False  # precisions and the label's calibration are at the model's, not at these rows'

    @property
    def recalled(self) -> dict[str, breakdowns.ClassScore]:
        """By the name under which its recall can be required."""
        return {one.name: one for one in (*self.classes, *self.or_more)}

    @property
    def about_precision(self) -> str:
        whose = "that the model assumes" if self.assumes_prevalence else "of these rows"
        return f"Precisions are at the prevalence {whose}. Where a class is rarer, its precision is lower."

    @property
    def scope(self) -> str:
        rows = f"all {self.rows:,} rows" if self.folds else f"{self.rows:,} {self.split} rows"
        if self.folds_by:
            return f"{self.rows:,} rows of {self.dataset}, trained afresh without each {self.folds_by} in turn"
        return f"{rows} of {self.dataset}" + (f", trained afresh in {self.folds} folds" if self.folds else "")

    def _repr_html_(self) -> str:
        rows = [(line.title, *line.cells) for line in headlines(self)]
        table = html_table(f"{self.model} on {self.scope}", ["", "Model", "95% interval", "Guessing"], rows)
        return table + html_paragraphs(f"Caution: {caution}" for caution in self.cautions)


def headlines(scores: Evaluation) -> list[Headline]:
    guess, lines = scores.commonest, []

    def add(name: str, title: str, meaning: str, guessed: float | None = None, value: float | None = None) -> None:
        value = getattr(scores, name, value)
        if value is not None:
            lines.append(Headline(name, title, meaning, value, scores.intervals.get(name), guessed))

    add("kappa", "Kappa", "Agreement beyond chance, where a far miss costs more", 0.0)
    add("mean_error", "Mean error", "How many grades an answer is off", guess.mean_error)
    if readers := scores.readers:
        meaning = "With each reading left out in turn, {} against the image's other readings"
        for name, title, who, value, interval in (
            ("model_kappa", "Kappa with the other readers", "the model", readers.model, readers.model_interval),
            ("reader_kappa", "A reader's kappa with them", "that reading", readers.reader, readers.reader_interval),
        ):
            lines.append(Headline(name, title, meaning.format(who), value, interval, 0.0))
    add("label_accuracy", "Label accuracy", "Images given the right class", guess.label_accuracy)
    add("balanced_accuracy", "Balanced accuracy", "The mean of the classes' recalls", guess.balanced_accuracy)
    add("auroc", "AUROC", "The mean over classes, each against the rest", 0.5)
    if own := scores.inputs:
        given = f"Without the image; {own.given_share:.0%} of the inputs are given"
        add("auroc:inputs", "AUROC from the inputs alone", given, 0.5, own.inputs_alone)
        meaning = "The model's, less that of the inputs alone"
        lines.append(Headline("auroc:added", "AUROC that the image adds", meaning, own.image_adds, own.interval, None))
        add("auroc:image", "AUROC from the image alone", "With every input missing", 0.5, own.image_alone)
    for one in (scores.recalled[curve.name] for curve in scores.operating_points):
        found = "Its images that are found" + ", with each subject counting once" * (one.cases < one.rows)
        add(f"case_recall:{one.name}", f"Sensitivity: {one.name}", found, value=one.case_recall)
        add(
            f"specificity:{one.name}",
            f"Specificity: {one.name}",
            "Other images not taken for it",
            value=one.specificity,
        )
        title = f"Precision: {one.name}, at a prevalence of {one.prevalence:.1%}"
        add(f"precision:{one.name}", title, "Answers of it that are right", value=one.precision)
    if subjects := scores.subjects:
        title, meaning = f"Accuracy of {counted(subjects.count, 'subject')}", "One answer for each, from all its images"
        if subjects.cases > subjects.count:
            title = f"Accuracy of {subjects.cases:,} cases, from {counted(subjects.count, 'subject')}"
            meaning = "One answer for a subject's images of one class"
        lines.append(
            Headline(
                "subject_accuracy",
                title,
                meaning,
                subjects.label_accuracy,
                subjects.interval,
                subjects.commonest_accuracy,
            )
        )
    add("corrected_kappa", "Kappa once corrected", "An expert gives every concept", 0.0)
    add("corrected_accuracy", "Accuracy once corrected", "An expert gives every concept", guess.label_accuracy)
    source = "the concepts and the inputs" if scores.inputs else "the concepts alone"
    add("explicit_accuracy", "Explicit accuracy", f"The label from {source}", guess.label_accuracy)
    add("concept_accuracy", "Concept accuracy", "The mean over concepts", guess.concept_accuracy)
    add("attribute_accuracy", "Attribute accuracy", "The mean over the spreadsheet's columns", guess.attribute_accuracy)
    add("concept_macro_f1", "Concept macro-F1", "Counts rare values as much as common ones")
    add("explained_share", "Explained answers", "An expert who checked the concepts would very likely agree")
    add("confirmed_share", "Confirmed explanations", "Explained answers that the true concepts bear out")
    add("js", "JS", "How far the concepts' odds are from the model's: 0 to 0.693")
    add("unfamiliar_share", "Unfamiliar images", "Unlike the training images")
    if scores.abstention and scores.abstention.error_level:
        title = f"Handed over, at {100 * scores.abstention.error_level:g}% errors"
        add("abstaining_share", title, "Cases left to a person", value=scores.abstention.first.abstaining_share)
    return lines


@dataclass(frozen=True)
class Scored:
    """What is known of a model, apart from its answers."""

    reference: str
    config: TrainConfig
    classes: list[str]
    concepts: list[Concept]
    unseen: Mapping[str, Unseen]
    leakage: Leakage | None


def score_outcomes(
    model: Scored, dataset: Dataset, split: str, outcomes: Outcomes, judged: corrections.Judged
) -> Evaluation:
    """`judged` has the models and rows that gave the outcomes. The cautions are left empty."""
    outcomes, assumes_prevalence = _at_prevalence(model, outcomes)
    typical = thinned(outcomes.labels, outcomes.commonness)
    answer, alone, labels, truth = outcomes.answer, outcomes.answer.explanation, outcomes.labels, outcomes.concepts
    attributes, subjects = judged[0][0].attributes, together(dataset)[outcomes.positions.numpy()]
    confidences, likeliest = answer.logits.softmax(1).max(1)
    commonest, ordered = int(outcomes.guessed_labels.mode().values), judged[0][0].ordered
    grades = range(1, len(model.classes)) if ordered else ()
    sides = {or_more_name(model.classes[grade]): outcomes.from_grade(grade, subjects) for grade in grades}
    intervals = score_intervals(outcomes, model.classes, attributes, subjects)
    intervals |= grade_intervals(outcomes, subjects) if ordered else {}
    for name, side in sides.items():
        intervals |= class_intervals(side, 1, name, subjects)
    return Evaluation(
        **vars(metrics.score(outcomes, answer, attributes, ordered)),
        model=model.reference,
        dataset=dataset.reference,
        split=split,
        rows=len(outcomes),
        concept_macro_f1=metrics.macro_f1(answer.verdicts, truth, attributes),
        explained_share=corrections.share(outcomes.explained) if alone else None,
        confirmed_share=metrics.confirmed_share(outcomes.explained, outcomes.settled),
        unchecked_explanations=_unchecked(outcomes),
        following_class=breakdowns.following_class(model.concepts, attributes, outcomes),
        unfamiliar_share=outcomes.unfamiliar.double().mean().item(),
        commonest=Guessing(
            label=model.classes[commonest],
            label_accuracy=metrics.accuracy(outcomes.guessed_labels, labels),
            balanced_accuracy=metrics.balanced_accuracy(outcomes.guessed_labels, labels),
            concept_accuracy=metrics.mean(metrics.concept_accuracies(outcomes.guessed_concepts, truth)),
            attribute_accuracy=metrics.mean(metrics.attribute_accuracies(outcomes.guessed_concepts, truth, attributes)),
            mean_error=metrics.mean_error(outcomes.guessed_labels, labels) if ordered else None,
        ),
        class_lookup_concept_accuracy=metrics.mean(metrics.concept_accuracies(outcomes.looked_up, truth)),
        leakage=model.leakage,
        label_calibration=_calibration(confidences[typical], (likeliest == labels)[typical]),
        concept_calibration=_calibration(outcomes.concept_probabilities[truth >= 0], truth[truth >= 0]),
        classes=breakdowns.by_class(model.classes, outcomes),
        confusion_matrix=metrics.confusion_matrix(answer.labels, labels, len(model.classes)).tolist(),
        concepts=breakdowns.by_concept(model.concepts, outcomes, model.unseen),
        attributes=breakdowns.by_attribute(model.concepts, attributes, outcomes, model.unseen),
        subjects=breakdowns.by_subject(dataset, outcomes, subjects) if dataset.subjects else None,
        slices=breakdowns.by_slice(dataset, outcomes, subjects),
        intervention=corrections.score_intervention(judged) if alone else None,
        rectification=corrections.score_rectification(judged) if model.concepts else None,
        folds=len(judged) if len(judged) > 1 else None,
        corrected_accuracy=metrics.accuracy(outcomes.corrected_labels, labels) if alone else None,
        corrected_kappa=metrics.kappa(outcomes.corrected_labels, labels) if alone and ordered else None,
        or_more=[breakdowns.by_class(["", name], side)[1] for name, side in sides.items()],
        readers=compare_with_readers(
            dataset, model.classes, ordered, outcomes.positions.numpy(), answer.labels.numpy()
        ),
        operating_points=_operating_curves(model, outcomes, commonest, sides),
        abstention=score_abstention(outcomes, model.classes, model.config.error_level),
        inputs=score_inputs(judged, subjects),
        intervals=intervals,
        assumes_prevalence=assumes_prevalence,
    )


def score_site(model: Scored, value: str, outcomes: Outcomes, fitted: FittedModel, subjects: NDArray[np.intp]) -> Site:
    intervals = score_intervals(outcomes, [], fitted.attributes, subjects)
    intervals |= grade_intervals(outcomes, subjects) if fitted.ordered else {}
    recalls = {}
    for name in model.config.min_recall:
        label = recall_names(model.classes, fitted.ordered)[name]
        own, label = (outcomes.from_grade(label, subjects), 1) if fitted.ordered else (outcomes, label)
        recalls[name] = breakdowns.by_class(model.classes[: own.answer.logits.shape[1]], own)[label].case_recall
        intervals |= class_intervals(own, label, name, subjects)
    excess, intervals["overconfidence"] = overconfidence(outcomes, subjects)
    confidences, likeliest = outcomes.answer.logits.softmax(1).max(1)
    return Site(
        **vars(metrics.score(outcomes, outcomes.answer, fitted.attributes, fitted.ordered)),
        value=value,
        rows=len(outcomes),
        recalls=recalls,
        calibration_error=_calibration(confidences, likeliest == outcomes.labels).error,
        overconfidence=excess,
        unfamiliar_share=outcomes.unfamiliar.double().mean().item(),
        intervals=intervals,
    )


def _unchecked(outcomes: Outcomes) -> int:
    if outcomes.settled is None:
        return 0
    return int((outcomes.explained & ~metrics.checkable(outcomes.explained, outcomes.settled)).sum())


def _at_prevalence(model: Scored, outcomes: Outcomes) -> tuple[Outcomes, bool]:
    """Rows that lack a class cannot stand for a population that has it."""
    if not model.config.prevalence or len(outcomes.labels.unique()) < len(model.classes):
        return outcomes, False
    shares = population_shares(model.config.prevalence, model.classes, outcomes.labels)
    return replace(outcomes, commonness=row_weights(outcomes.labels, shares.double())), True


def _operating_curves(
    model: Scored, outcomes: Outcomes, commonest: int, sides: Mapping[str, Outcomes]
) -> list[OperatingCurve]:
    """For each class with a required recall; without one, for the rarer of two."""
    recalls = model.config.min_recall
    names = list(recalls) or ([model.classes[1 - commonest]] if len(model.classes) == 2 else [])
    targets = {name: (label, outcomes) for label, name in enumerate(model.classes)}
    targets |= {name: (1, side) for name, side in sides.items()}
    curves = (operating_curve(name, targets[name][0], recalls.get(name), targets[name][1]) for name in names)
    return [curve for curve in curves if curve]


def _calibration(confidences: Tensor, outcomes: Tensor) -> Calibration:
    bins = reliability(confidences, outcomes)
    gaps = sum(abs(part.confidence - part.frequency) * part.count for part in bins)
    return Calibration(gaps / len(outcomes) if bins else None, bins)
