"""`dcbm similar`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import joined
from dcbm.options.similar import SimilarOptions

if TYPE_CHECKING:
    from dcbm.messages import SimilarCase, SimilarCases

commands = typer.Typer()

_MAX_CONCEPTS = 6


@commands.command("similar")
@with_flags
def similar(
    model: ModelName,
    image: Annotated[Path, typer.Argument(help="An image file.", show_default=False)],
    options: SimilarOptions,
    as_json: Json = False,
) -> None:
    """List the training images nearest to an image, with their labels and concepts."""
    emit(dcbm.similar_cases(model, image, **dict(options)), as_json, lambda found: _show(found, options))


def _show(found: "SimilarCases", options: SimilarOptions) -> None:
    lists = [("Nearest of all", found.nearest)]
    lists += [(f"Nearest labelled {options.label}", found.with_label)] if options.label else []
    lists += [(f"Nearest with {options.concept}={_word(group.value)}", group.cases) for group in found.by_value]
    for title, cases in lists:
        if cases:
            print_table(("Image", "Label", "Similarity", "Concepts"), map(_cells, cases), title)
        else:
            print(f"{title}: there is none.\n")
    print(f"Searched {found.searched:,} of the {found.training_rows:,} training images of {found.dataset}.")
    if found.model_labelled:
        print(f"These concepts are model-labelled: {joined(found.model_labelled)}.")


def _cells(case: "SimilarCase") -> tuple[str | None, ...]:
    """A concept that is absent is not listed."""
    said = [name if value is True else f"{name}={value}" for name, value in case.concepts.items() if value is not False]
    return case.path, case.label, f"{case.similarity:.2f}", joined(said, most=_MAX_CONCEPTS) or None


def _word(value: bool | str) -> str:
    return value if isinstance(value, str) else "yes" if value else "no"
