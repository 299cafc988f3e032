"""dcbm threshold."""

from typing import Annotated

import typer

from dcbm.cli import common
from dcbm.cli.train import MinRecall, Promote, show_trained

commands = typer.Typer()


@commands.command("threshold")
def threshold(
    model: common.ModelName,
    min_recall: MinRecall = None,
    confidence: Annotated[
        float | None, typer.Option(help="Meet the recalls this surely, such as 0.9. With 0, on average.")
    ] = None,
    error_level: Annotated[
        float | None, typer.Option(help="Abstain, so as to answer wrongly for at most this share of any class.")
    ] = None,
    promote: Promote = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Require a recall or an error level, without training.

    It stores a new version. A requirement that is not given stays as it is, and 0 lifts it.
    """
    from dcbm.api.threshold import set_thresholds

    result = set_thresholds(
        model,
        min_recall=common.read_recalls(min_recall),
        recall_confidence=confidence,
        error_level=error_level,
        promote=promote,
        workspace=workspace,
    )
    common.emit(result, as_json, show_trained)
