"""The model card: Markdown, with the front matter that Hugging Face reads."""

import re
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from dcbm.common.words import UNSEEN
from dcbm.data.dataset import SPLITS, load_dataset
from dcbm.data.holdout import together
from dcbm.evaluation.headlines import Headline
from dcbm.evaluation.scores import Evaluation, headlines
from dcbm.evaluation.sites import site_table
from dcbm.models.bundles import Bundle
from dcbm.report import formats
from dcbm.report.decision_rule import about_error_level, decision_rule
from dcbm.store.base import Store

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word means nothing
_HUB_METRICS = {"label_accuracy": "accuracy", "auroc": "roc_auc"}


def _as_text(value: object) -> str:
    """Every value that the template prints stays plain text, on one line, apart from dcbm's commands."""
    parts = formats.in_parts(" ".join(str(value).split()))
    return "".join(f"`{part}`" if is_command else _MARKUP.sub(r"\\\g<0>", part) for part, is_command in parts)


_CARDS = Environment(
    loader=PackageLoader("dcbm.report"),
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_CARDS.filters |= formats.FILTERS


def render_card(
    store: Store, bundle: Bundle, evaluation: Evaluation, intended_use: str | None
) -> tuple[str, list[str]]:
    """The card, and the titles of its sections."""
    manifest, lines = bundle.manifest, headlines(evaluation)
    dataset = load_dataset(store, manifest.dataset)
    units = together(dataset)
    body = _CARDS.get_template("card.md").render(
        bundle=bundle,
        manifest=manifest,
        scores=evaluation,
        headlines=lines,
        rule=decision_rule(manifest) + about_error_level(evaluation),
        intended_use=re.split(r"\n\s*\n", intended_use.strip()) if intended_use else [],
        splits={split: (len(rows), len(set(units[rows]))) for split in SPLITS if len(rows := dataset.rows_of(split))},
        has_subjects=bool(dataset.subjects),
        UNSEEN=UNSEEN,
        site_table=site_table,
    )
    front = yaml.safe_dump(_front_matter(bundle, evaluation, lines), sort_keys=False, allow_unicode=True, width=10**6)
    return f"---\n{front}---\n\n{body}", re.findall(r"^## (.+)", body, re.MULTILINE)


def _front_matter(bundle: Bundle, evaluation: Evaluation, lines: list[Headline]) -> dict[str, Any]:
    backbone = bundle.manifest.base_backbone.name
    result = {
        "task": {"type": "image-classification"},
        "dataset": {
            "name": evaluation.dataset,
            "type": evaluation.dataset.partition("@")[0],
            "split": evaluation.split,
        },
        "metrics": [
            {"type": _HUB_METRICS.get(line.name, line.name), "name": line.title, "value": round(line.value, 4)}
            for line in lines
        ],
    }
    return {
        "library_name": "dcbm",
        "pipeline_tag": "image-classification",
        "tags": ["dcbm", *["concept-bottleneck"] * bundle.model.decides_by_concepts],
        **({"base_model": backbone} if _HUB_NAME.fullmatch(backbone) else {}),
        "model-index": [{"name": bundle.reference, "results": [result]}],
    }
