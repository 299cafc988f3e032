"""`dcbm importance`"""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from dcbm.cli.common import Address, Json, ModelName, Workspace, emit, percent, print_table, split_commas
from dcbm.cli.evaluate import OtherSubjects

commands = typer.Typer()

_ROWS_PER_CLASS = 10  # when there are several classes


@commands.command("importance")
def importance(
    model: ModelName,
    test: Annotated[
        str, typer.Option(help="global; conditional, given the other concepts; or local, for one --image.")
    ] = "global",
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="A class to test; may be repeated.", show_default="all; local: the predicted one"),
    ] = None,
    image: Annotated[Path | None, typer.Option(help="The image of the local test.")] = None,
    given: Annotated[
        str | None,
        typer.Option(
            help="What the local test holds fixed: concepts with commas between, or how many random ones.",
            show_default="1, 2 or 4 random ones",
        ),
    ] = None,
    head: Annotated[str, typer.Option(help="full, explicit or implicit.")] = "full",
    bank: Annotated[
        str | None,
        typer.Option(help="model: its own concepts; probes: fitted on the dataset's labels.", show_default="model"),
    ] = None,
    phrases: Annotated[Path | None, typer.Option(help="Test these concepts instead: a text file, one a line.")] = None,
    phrase_model: Annotated[
        str | None, typer.Option(help="A SigLIP or CLIP model.", show_default="google/siglip-base-patch16-224")
    ] = None,
    concepts: Annotated[
        list[str] | None,
        typer.Option(help="Only these concepts or groups, with commas between. Probes also take metadata columns."),
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Test on this dataset's test rows.", show_default="the model's own")
    ] = None,
    other_subjects: OtherSubjects = False,
    against: Annotated[
        str | None, typer.Option(help="Test this model too, and print how far the two agree.", metavar="MODEL")
    ] = None,
    level: Annotated[float, typer.Option(help="The false discovery rate allowed within a class.")] = 0.05,
    shuffles: Annotated[int, typer.Option(help="How many times each game is played.")] = 100,
    rounds: Annotated[
        int | None,
        typer.Option(help="The most rounds in a game.", show_default="global: all; conditional: 2,000; local: 250"),
    ] = None,
    sampler: Annotated[
        str | None, typer.Option(help="gaussian or density.", show_default="conditional: gaussian; local: density")
    ] = None,
    neighbours: Annotated[int, typer.Option(help="The density sampler's effective sample size.")] = 200,
    seed: Annotated[int, typer.Option(help="Of the shuffles and draws.")] = 0,
    ray: Annotated[bool, typer.Option("--ray", help="Spread classes and concepts over Ray.")] = False,
    address: Address = None,
    output: Annotated[Path | None, typer.Option(help="Also write the findings to this .parquet file.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Test which concepts a model depends on, with a controlled error rate."""
    from dcbm.api.importance import compare_importance, concept_importance

    examine = partial(
        concept_importance,
        test=test,
        classes=classes,
        concepts=split_commas(concepts),
        image=image,
        given=None if given is None else int(given) if given.isdecimal() else split_commas([given]),
        bank=bank,
        head=head,
        dataset=dataset,
        other_subjects=other_subjects,
        phrases=phrases,
        phrase_model=phrase_model,
        level=level,
        shuffles=shuffles,
        rounds=rounds,
        sampler=sampler,
        neighbours=neighbours,
        seed=seed,
        ray=ray,
        address=address,
        output=output,
        workspace=workspace,
    )
    if against is None:
        emit(examine(model), as_json, _show_findings)
    else:
        emit(compare_importance(model, against, **examine.keywords), as_json, partial(_show_agreement, model, against))


def _show_findings(findings: list[Any]) -> None:
    from dcbm.importance.evidence import MEANINGS

    by_class = [list(own) for _, own in groupby(findings, lambda finding: finding.label)]
    checked = any(finding.self_check_rate is not None for finding in findings)
    headers = ["Concept", "Verdict", "Rejection rate", "Rejection time", "E-value", *["Self-check"] * checked]
    for own in by_class:
        shown = own if len(by_class) == 1 else own[:_ROWS_PER_CLASS]
        important = sum(finding.rejected for finding in own)
        title = f"{own[0].label}: {important} of {len(own)} shown to be important, in {own[0].rounds:,} rounds"
        print_table(headers, (_cells(finding)[: len(headers)] for finding in shown), title)
    if len(by_class) > 1 and len(by_class[0]) > _ROWS_PER_CLASS:
        print(f"These are the first {_ROWS_PER_CLASS} concepts of each class. One --class, or --json, lists them all.")
    for verdict, meaning in MEANINGS.items():
        if any(finding.verdict == verdict for finding in findings):
            print(f"{verdict.replace('_', ' ')}: {meaning}.")


def _cells(finding: Any) -> list[object]:
    return [
        finding.concept + " (model-labelled)" * finding.model_labelled,
        finding.verdict.replace("_", " "),
        percent(finding.rejection_rate),
        percent(finding.rejection_time),
        finding.e_value,
        percent(finding.self_check_rate),
    ]


def _show_agreement(first: str, second: str, agreements: list[Any]) -> None:
    headers = ["Class", "Concepts", "Rank agreement", "Same verdict", f"Only {first}", f"Only {second}"]
    rows = [
        [row.label, row.concepts, row.rank_agreement, percent(row.verdict_agreement)]
        + [", ".join(names) or None for names in (row.only_first, row.only_second)]
        for row in agreements
    ]
    print_table(headers, rows)
    print("Rank agreement is a weighted Kendall tau: 1 for the same order of rejection, -1 for the reverse.")
