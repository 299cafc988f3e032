"""`dcbm concept` and `dcbm audit`: asking experts about the dataset's own rows."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from dcbm.api.reviews import check_model
from dcbm.data.concepts import attributes
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import judging_rows
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DamagedError, DCBMError, unknown_name
from dcbm.messages import WorklistSummary
from dcbm.models.bundles import Bundle, load_bundle
from dcbm.models.registry import resolve
from dcbm.options.base import PathLike, as_list, split_commas, takes_options
from dcbm.options.reviews import AddConceptOptions, AnswersOptions, AuditOptions
from dcbm.reviews import new_concepts
from dcbm.reviews.audit import Doubt, about_test_rows, doubts
from dcbm.reviews.cells import (
    LABEL,
    AddedConcept,
    CellAnswer,
    added_concepts,
    agreed_value,
    by_cell,
    read_answers,
    values_of,
)
from dcbm.reviews.merge import table_paths
from dcbm.reviews.merge_answers import with_added_concepts
from dcbm.reviews.new_concepts import ConceptGain
from dcbm.reviews.questions import Purpose, Question, QuestionList, Questions
from dcbm.reviews.worklists import MAX_IMAGES
from dcbm.store.base import Store
from dcbm.store.records import now
from dcbm.store.workspace import Workspace, open_workspace

logger = logging.getLogger(__name__)

_SUSPECTS = pa.schema(
    dict.fromkeys(("image", "column", "given", "suggested"), pa.string()) | {"probability": pa.float64()}
)
_ANSWERS = pa.schema(dict.fromkeys(("id", "image", "column", "value", "reviewer", "blind", "time"), pa.string()))


@dataclass(frozen=True)
class ListedConcept:
    name: str
    values: list[str]
    answers: int
    worklist: str | None
    gain: ConceptGain | None  # None once its worklist is deleted


@dataclass(frozen=True)
class Suspect:
    image: str  # the table's path
    column: str  # "label", a yes/no concept or a group
    given: str
    suggested: str
    probability: float  # that the model gives the table's value


class Audit(list[Suspect]):
    """The likeliest mistake first."""

    worklist: WorklistSummary | None = None


@takes_options
def add_concept(model: str, name: str, *, options: AddConceptOptions) -> WorklistSummary:
    """Name a new concept, and make a worklist that asks about it in the model's training images.

    The images that the concepts do not settle come first, mostly. `merge_reviews` makes it a column of the dataset.
    """
    store = open_workspace(options.workspace)
    values = split_commas([options.values]) if isinstance(options.values, str) else list(options.values or ())
    concept = AddedConcept(name=name, values=values, ordered=options.ordered)
    return new_concepts.add_concept(store, *resolve(store, model), concept, options.gap, options.worklist).summary()


def list_concepts(model: str, *, workspace: Workspace = None) -> list[ListedConcept]:
    """The concepts that were added, each with what its answers have gained so far."""
    store, listed = open_workspace(workspace), []
    check_model(store, model)
    answers = read_answers(store, model)
    for concept in added_concepts(store, model):
        own = next(iter(new_concepts.lists_about(store, model, concept.name)), None)
        count = sum(answer.concept == concept.name and answer.value is not None for answer in answers)
        about = (own.name, new_concepts.gain_of(own)) if own else (None, None)
        listed.append(ListedConcept(concept.name, values_of(concept.concepts, concept.name), count, *about))
    return listed


def delete_concept(model: str, name: str, *, workspace: Workspace = None) -> int:
    """Delete an added concept with its worklist and its answers, which it counts. The next merge leaves it out."""
    store = open_workspace(workspace)
    check_model(store, model)
    return new_concepts.delete_concept(store, model, name)


@takes_options
def list_answers(model: str, *, options: AnswersOptions) -> list[CellAnswer]:
    """The answers to audits and to questions about added concepts, oldest first. `delete_reviews` takes their ids."""
    store = open_workspace(options.workspace)
    check_model(store, model)
    answers = [CellAnswer(**dict(answer)) for answer in read_answers(store, model)]
    if table := _table(options.output):
        rows = [
            dict(own) | {"image": own.path, "column": own.concept or LABEL, "blind": "yes" if own.blind else "no"}
            for own in answers
        ]
        _write(table, _ANSWERS, rows)
    return answers


@takes_options
def audit(model: str, *, options: AuditOptions) -> Audit:
    """Rank the labels and concepts of the model's dataset that are likely wrong, and make a worklist of them.

    Each row is judged by a part of the model that did not learn from it. Test rows are never ranked: with
    `test_rows`, the worklist asks about all of them, blind and in random order, and the result is empty.
    """
    store, table = open_workspace(options.workspace), _table(options.output)
    bundle = load_bundle(store, model)
    if bundle.manifest.imported:
        raise DCBMError(f"{bundle.reference} came in an archive, so its dataset is not here. Train a model on yours.")
    if bundle.manifest.backbone.rendering.vector_width and (options.worklist or options.test_rows):
        raise DCBMError(f"{model} takes vectors, which the page cannot show. Use --output, and mend the table.")
    dataset, result = load_dataset(store, bundle.manifest.dataset), Audit()
    if options.test_rows:  # the version that learns an added concept need not be in production yet
        dataset = with_added_concepts(dataset, added_concepts(store, bundle.name))
    columns = _columns(options, dataset if options.test_rows else dataset.with_concepts(bundle.manifest.concepts))
    purpose: Purpose = "test rows" if options.test_rows else "audit"
    target = QuestionList(store, bundle.name, options.worklist or purpose.replace(" ", "-"))
    keeps = not (options.dry_run or bundle.manifest.backbone.rendering.vector_width)
    if keeps:
        _check_replaceable(target, purpose)
    if options.test_rows:
        if not (questions := about_test_rows(dataset, columns or [None])[: options.top]):
            raise DCBMError(f"{dataset.reference} has no test rows. Leave out --test-rows.")
    else:
        found = [own for own in _unsettled(store, bundle, dataset) if not columns or own.question.concept in columns]
        questions = [doubt.question for doubt in found[: options.top]]
        result += map(_suspect, found[: options.top])
    if table:
        _write(table, _SUSPECTS, [asdict(suspect) for suspect in result])
    if keeps and questions:
        result.worklist = _replace(target, purpose, bundle, dataset, questions[:MAX_IMAGES])
    elif keeps and target.has_questions():
        target.delete()
    return result


def _columns(options: AuditOptions, dataset: Dataset) -> list[str | None]:
    known: dict[str, str | None] = {LABEL: None} | {name: name for name in attributes(dataset.concepts)}
    given = as_list(options.column)
    names = [name for text in given for name in ([text] if text in known else split_commas([text]))]
    if unknown := [name for name in names if name not in known]:
        raise DCBMError(unknown_name("column", unknown[0], list(known)))
    return [known[name] for name in dict.fromkeys(names)]


def _unsettled(store: Store, bundle: Bundle, dataset: Dataset) -> list[Doubt]:
    """Without the cells whose value an expert has confirmed, and the images that have become test rows since."""
    manifest, positions = bundle.manifest, judging_rows(dataset, bool(bundle.manifest.held_out))
    if manifest.config["refit"]:
        raise DCBMError(f"{bundle.reference} learnt from every row, with its mistakes. Audit a model without refit.")
    if len(positions) < len(dataset.images) - len(dataset.rows_of("test")):
        advice = "" if manifest.held_out else " To audit all, train the default model with --setting cross_fit=5."
        logger.warning(
            "%s has held-out answers only for its val rows, so only those are audited.%s", bundle.reference, advice
        )
    said = {cell: agreed_value(answers) for cell, answers in by_cell(read_answers(store, bundle.name)).items()}
    newest = load_dataset(store, dataset.name).whole()
    tested = {newest.images[row] for row in newest.rows_of("test")}
    return [
        own
        for own in doubts(store, bundle, dataset, positions, table_paths(store, dataset))
        if own.question.image not in tested
        and said.get((own.question.image, own.question.concept)) != own.question.given
    ]


def _suspect(doubt: Doubt) -> Suspect:
    own = doubt.question
    return Suspect(own.path, own.concept or LABEL, str(own.given), str(own.suggested), doubt.probability)


def _check_replaceable(target: QuestionList, purpose: Purpose) -> None:
    """An audit takes the place of the last one, which loses nothing: answers outlast their list."""
    with suppress(DamagedError):
        if target.has_questions() and target.questions().purpose == purpose:
            return
    target.check_free()


def _replace(
    target: QuestionList, purpose: Purpose, bundle: Bundle, dataset: Dataset, questions: list[Question]
) -> WorklistSummary:
    asked = dict.fromkeys(question.concept for question in questions if question.concept is not None)
    target.store.delete(target.questions_key)
    target.make(
        Questions(
            purpose=purpose,
            version=bundle.version,
            questions=questions,
            classes=dataset.classes,
            values={name: values_of(dataset.concepts, name) for name in asked},
            gap=[],
            created=now(),
        )
    )
    return target.summary()


def _table(output: PathLike | None) -> Path | None:
    if output is None:
        return None
    check_output(table := Path(output).expanduser())
    return table


def _write(table: Path, schema: pa.Schema, rows: Sequence[dict[str, Any]]) -> None:
    with table_writer(table, schema, plain_ascii=str(rows).isascii()) as write:
        for row in rows:
            write({name: row[name] for name in schema.names})
