"""`dcbm concept`, `dcbm audit` and `dcbm feedback answers`."""

from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.cli.reviews import Reviewed, feedback
from dcbm.common.words import counted
from dcbm.options.base import WorkspaceOptions
from dcbm.options.reviews import AddConceptOptions, AnswersOptions, AuditOptions

if TYPE_CHECKING:
    from dcbm.api.questions import Audit, ListedConcept
    from dcbm.messages import WorklistSummary
    from dcbm.reviews.cells import CellAnswer

commands = typer.Typer()
concept = typer.Typer(help="Add a concept that the dataset lacks, and see what it gains.", no_args_is_help=True)
commands.add_typer(concept, name="concept")

ConceptName = Annotated[str, typer.Argument(help="The concept's name.", show_default=False)]

_MAX_SHOWN = 20


@concept.command("add")
@with_flags
def add(model: ModelName, name: ConceptName, options: AddConceptOptions, as_json: Json = False) -> None:
    """Name a new concept, and make a worklist that asks about it."""

    def show(worklist: "WorklistSummary") -> None:
        own = model.partition("@")[0]
        print(f"The worklist {worklist.name} is on the service's page, with {counted(worklist.total, 'question')}.")
        print(f"Answer until the gain levels off, which the page and `dcbm concept list {own}` show. Then:")
        print(f"  dcbm feedback merge {own}")

    emit(dcbm.add_concept(model, name, **dict(options)), as_json, show)


@concept.command("list")
@with_flags
def list_(model: Reviewed, options: WorkspaceOptions, as_json: Json = False) -> None:
    """List the added concepts, with what their answers have gained."""

    def show(concepts: "list[ListedConcept]") -> None:
        for each in concepts:
            print(f"{each.name} ({', '.join(each.values)}): {counted(each.answers, 'answer')}.")
            print(f"  {each.gain.summary if each.gain else 'Its worklist is deleted.'}")
        if not concepts:
            print(f"No concept was added. Add one with: dcbm concept add {model} NAME")

    emit(dcbm.list_concepts(model, **dict(options)), as_json, show)


@concept.command("delete")
@with_flags
def delete(model: Reviewed, name: ConceptName, options: WorkspaceOptions, as_json: Json = False) -> None:
    """Delete an added concept, with its worklist and its answers."""

    def show(answers: int) -> None:
        print(f"Deleted {name} and {counted(answers, 'answer')}. The next merge leaves it out.")

    emit(dcbm.delete_concept(model, name, **dict(options)), as_json, show)


@feedback.command("answers")
@with_flags
def answers(model: Reviewed, options: AnswersOptions, as_json: Json = False) -> None:
    """List the answers to audits and about added concepts."""

    def show(found: "list[CellAnswer]") -> None:
        if options.output:
            print(f"Wrote {counted(len(found), 'answer')} to {options.output}.")
        elif found:
            rows = [(a.id, a.path, a.concept or "label", a.value or "cannot tell", a.reviewer) for a in found]
            print_table(("Id", "Image", "Column", "Answer", "Reviewer"), rows)
        else:
            print("There are no answers yet. `dcbm audit` and `dcbm concept add` make worklists that ask for some.")

    emit(dcbm.list_answers(model, **dict(options)), as_json, show)


@commands.command("audit")
@with_flags
def audit(model: ModelName, options: AuditOptions, as_json: Json = False) -> None:
    """Rank the dataset's likely mistakes, and make a worklist of them."""
    emit(dcbm.audit(model, **dict(options)), as_json, lambda found: _show_audit(found, model, options))


def _show_audit(found: "Audit", model: str, options: AuditOptions) -> None:
    shown = found[: options.top or _MAX_SHOWN]
    if shown:
        rows = [(s.image, s.column, s.given, s.suggested, percent(s.probability)) for s in shown]
        print_table(("Image", "Column", "Table says", "Model suggests", "Model's chance of the table's"), rows)
        count = "at least " * (len(found) == options.top) + counted(len(found), "value")
        print(f"The model doubts {count}. It errs too, so the further down, the fewer are wrong.")
        if len(found) > len(shown):
            print("--top, --output or --json gives more of the list.")
    elif not options.test_rows:
        where = " in those columns" * bool(options.column)
        print(f"The model doubts no value{where} that an expert has not confirmed.")
    if own := found.worklist:
        kind = "blind worklist" if own.blind else "worklist"
        print(f"The {kind} {own.name} is on the service's page, with {counted(own.total, 'question')}. Afterwards:")
        print(f"  dcbm feedback merge {model.partition('@')[0]}")
