"""The report: one HTML file that loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dcbm.common.words import UNSEEN
from dcbm.data.dataset import load_dataset
from dcbm.evaluation.corrections import MISTAKEN_SHARE
from dcbm.evaluation.directions import Directions, DirectionTable
from dcbm.evaluation.scores import Evaluation, headlines
from dcbm.evaluation.sites import site_table
from dcbm.method.families import FAMILIES
from dcbm.models.bundles import Bundle
from dcbm.models.gaps import gap_picture
from dcbm.models.registry import production_version
from dcbm.report import formats, model_charts, research_charts
from dcbm.report.decision_rule import about_error_level, decision_rule
from dcbm.report.importance import importance_chart, importance_section
from dcbm.research.comparison.records import read_comparisons
from dcbm.research.paper import records as arms
from dcbm.research.results import read_results
from dcbm.store.base import Store
from dcbm.store.records import now
from dcbm.tune.records import read_result


def _with_commands(sentence: str) -> Markup:
    return Markup("").join(
        Markup("<code>%s</code>") % part if is_command else part for part, is_command in formats.in_parts(sentence)
    )


_PAGES = Environment(
    loader=PackageLoader("dcbm.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters |= formats.FILTERS | {"with_commands": _with_commands}
_PAGES.globals |= {
    "arms": arms,
    "FAMILIES": FAMILIES,
    "model_charts": model_charts,
    "research_charts": research_charts,
    "importance_chart": importance_chart,
    "MISTAKEN_SHARE": MISTAKEN_SHARE,
    "UNSEEN": UNSEEN,
    "site_table": site_table,
}


def render_report(
    store: Store,
    bundle: Bundle,
    evaluation: Evaluation,
    directions: Directions | None,
    pictures: bool = False,
    intended_use: str | None = None,
) -> tuple[str, list[str]]:
    """The page, and the ids of its sections."""
    manifest = bundle.manifest
    table = DirectionTable(directions, manifest.classes, manifest.concepts) if directions else None
    sweep = read_result(store, manifest.sweep, manifest.based_on or bundle.reference) if manifest.sweep else None
    names = [concept.name for concept in manifest.concepts]
    context = {
        "bundle": bundle,
        "manifest": manifest,
        "scores": evaluation,
        "in_production": production_version(store, bundle.name) == bundle.version,
        "written": now(),
        "splits": load_dataset(store, manifest.dataset).split_counts(),
        "headlines": headlines(evaluation),
        "rule": decision_rule(manifest),
        "about_error_level": about_error_level(evaluation),
        "intended_use": intended_use,
        "sweep": sweep,
        "model": bundle.model,
        "picture": partial(_picture, store, bundle) if pictures else None,
        "mistaken_for": _commonest_mistakes(evaluation),
        "directions": table,
        "importance": importance_section(store, bundle.name, bundle.version),
        "comparisons": sorted(read_comparisons(store, manifest.dataset), key=lambda one: one.concepts != names),
        "experiments": next(read_results(store, manifest.dataset, arms.Experiments), None),
    }
    sections = _sections(context, evaluation)
    return _PAGES.get_template("report.html").render(context, sections=sections), list(sections)


def _sections(context: Mapping[str, Any], evaluation: Evaluation) -> dict[str, str]:
    """The title of each that has something to show. Its id is its template's name."""
    candidates = [
        ("summary", "Summary", True),
        ("sites", "Sites", evaluation.sites),
        ("leaderboard", "Leaderboard", True),
        ("classes", "Classes", True),
        ("decisions", "Operating point", True),
        ("concepts", "Concepts", evaluation.concepts),
        ("gaps", "What the concepts miss", context["manifest"].gaps),
        ("slices", "Slices", evaluation.slices),
        ("calibration", "Calibration", True),
        ("intervention", "Intervention", evaluation.intervention),
        ("rectification", "Rectification", evaluation.rectification),
        ("directions", "Directions", context["directions"]),
        ("importance", "Importance", context["importance"]),
        ("baselines", "Baselines", context["comparisons"]),
        ("experiments", "Experiments", context["experiments"]),
        ("settings", "Settings", True),
    ]
    return {name: title for name, title, shown in candidates if shown}


def _commonest_mistakes(evaluation: Evaluation) -> dict[str, tuple[str, int]]:
    """For each class that has errors, the class that it is most often taken for, and how often."""
    names = [score.name for score in evaluation.classes]
    errors = np.array(evaluation.confusion_matrix)
    np.fill_diagonal(errors, 0)
    return {name: (names[row.argmax()], int(row.max())) for name, row in zip(names, errors, strict=True) if row.any()}


def _picture(store: Store, bundle: Bundle, image: str) -> str:
    data = gap_picture(store, bundle.manifest.backbone, image, side=256)
    return f"data:image/jpeg;base64,{b64encode(data).decode()}"
