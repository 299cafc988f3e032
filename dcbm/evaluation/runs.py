"""Evaluating a stored model on one split, or its configuration by cross-validation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import fold_splits, judging_rows, together
from dcbm.errors import DCBMError
from dcbm.evaluation.cautions import about_answers, about_unknown_concepts, cautions
from dcbm.evaluation.corrections import Judged
from dcbm.evaluation.outcomes import Guess, Outcomes
from dcbm.evaluation.regions import RegionScorer, region_cautions
from dcbm.evaluation.scores import Evaluation, Scored, score_outcomes, score_site
from dcbm.evaluation.sites import site_rows, splits_without, worst_first
from dcbm.method.core.config import MAX_FOLDS, TrainConfig
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.bundles import Bundle
from dcbm.models.samples import folds_of, rows_for, task_of, unseen_by
from dcbm.store.base import Store
from dcbm.training.requirements import shortfalls
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import Task, check_trainable

_VAL_FOLDS = 5  # a fifth of a fold's other rows are its validation rows


def evaluate_bundle(
    store: Store,
    bundle: Bundle,
    split: str = "test",
    dataset: str | None = None,
    folds: int | None = None,
    other_subjects: bool = False,
    folds_by: str | None = None,
) -> Evaluation:
    """On the dataset version that the model was trained on, unless another is named."""
    check_folds(folds, split, dataset, folds_by)
    manifest, config, summary = bundle.manifest, bundle.manifest.train_config, bundle.manifest.summary
    trained_on = load_dataset(store, dataset if dataset and manifest.imported else manifest.dataset)
    source = load_dataset(store, dataset) if dataset else trained_on
    sites = site_rows(trained_on, folds_by) if folds_by else {}
    scorer, parts = RegionScorer(store, folds or len(sites) or 1), list[Outcomes]()
    if folds or sites:
        task = task_of(store, manifest, manifest.base_backbone)
        left_out = [(_with_val(task, splits_without(task.dataset, rows), 0), rows) for rows in sites.values()]
        parts, judged = _cross_validate(left_out or _with_test_rows(fold_tasks(task, folds or 0)), config, scorer)
        outcomes = Outcomes.join(parts)
        provenance = ["A sweep chose its settings on most of these rows, which flatters it a little."] * bool(
            manifest.sweep
        )
    else:
        outcomes, judged, provenance = _on_split(store, bundle, trained_on, source, split, other_subjects)
        taught = set() if manifest.imported else {trained_on.images[row] for row in trained_on.rows_of("train")}
        scorer.add(manifest.backbone, bundle.model, source, outcomes.positions.tolist(), taught)
    scored = Scored(bundle.reference, config, manifest.classes, manifest.concepts, summary.unseen, summary.leakage)
    scores = score_outcomes(scored, source, "all" if parts else split, outcomes, judged)
    if sites:
        units, each = together(source), zip(sites.items(), parts, judged, strict=True)
        found = [score_site(scored, value, own, model, units[rows]) for (value, rows), own, (model, _) in each]
        scores = replace(scores, folds_by=folds_by, sites=worst_first(found, dict(config.min_recall)))
    judging = judging_rows(trained_on, bool(manifest.held_out))
    unbacked = [] if manifest.imported else shortfalls(config, trained_on, judging)
    shortcuts = dict.fromkeys(str(one.shortcut) for one in (trained_on, source) if one.shortcut)
    notes = [
        *about_answers(source, outcomes.positions.tolist()),
        *provenance,
        *shortcuts,
        *cautions(manifest, scores),
        *about_unknown_concepts(manifest, scores, trained_on),
        *unbacked,
        *region_cautions(regions := scorer.scores()),
    ]
    return replace(scores, cautions=notes, regions=regions)


def check_folds(folds: int | None, split: str, dataset: str | None = None, folds_by: str | None = None) -> None:
    if folds_by and (folds or split != "test" or dataset):
        raise DCBMError(
            "--folds-by cuts the model's own dataset by that column. Leave out --folds, --split and --dataset."
        )
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise DCBMError(f"--folds must be from 2 to {MAX_FOLDS}, not {folds}.")
    if folds and (split != "test" or dataset):
        raise DCBMError("--folds scores every row of the model's own dataset. Leave out --split and --dataset.")


def fold_tasks(task: Task, folds: int, seed: int = 0) -> list[Task]:
    """Each fold is the test split once."""
    everything = replace(task.dataset, splits=np.full(len(task.features), "train"))
    outers = (np.where(splits == "val", "test", "train") for splits in fold_splits(everything, folds, seed))
    return [_with_val(task, outer, seed) for outer in outers]


def _with_val(task: Task, outer: NDArray[np.str_], seed: int) -> Task:
    dataset = replace(task.dataset, splits=outer, is_local=False)  # its validation rows are no longer one site's
    return replace(task, dataset=dataset).with_splits(fold_splits(dataset, _VAL_FOLDS, seed)[0])


def _with_test_rows(tasks: list[Task]) -> list[tuple[Task, NDArray[np.intp]]]:
    return [(task, task.dataset.rows_of("test")) for task in tasks]


def _cross_validate(
    folds: list[tuple[Task, NDArray[np.intp]]], config: TrainConfig, scorer: RegionScorer
) -> tuple[list[Outcomes], Judged]:
    """Each fold comes with those of its test rows that are scored. All that a model chooses is chosen anew in each."""
    for fold, _ in folds:
        check_trainable(fold.dataset, config)
    parts, judged = [], []
    with progress("Cross-validating", total=len(folds) * config.epochs, unit="epoch") as bar:
        for fold, scored in ((fold.with_own_encoder(config), scored) for fold, scored in folds):
            run = TrainingRun(fold, config)
            for epoch in range(config.epochs):
                run.advance(epoch + 1)
                bar.update()
            model, dataset = run.fitted(), fold.dataset
            rows = run.rows("test")[torch.from_numpy(np.searchsorted(dataset.rows_of("test"), scored))]
            parts.append(Outcomes.of(model, rows, dataset, scored, _guess(model, dataset)))
            judged.append((model, rows))
            scorer.add(fold.backbone, model, dataset, scored.tolist(), ())
    return parts, judged


def _on_split(
    store: Store, bundle: Bundle, trained_on: Dataset, source: Dataset, split: str, other_subjects: bool
) -> tuple[Outcomes, Judged, list[str]]:
    manifest, positions = bundle.manifest, source.rows_of(split)
    _check_classes(bundle, source, split, positions)
    fair = unseen_by(store, manifest, source, other_subjects)[positions]
    if split != "train" and (folds := folds_of(store, manifest, source, positions)) is not None:
        fair |= folds.numpy() != NO_FOLD
    notes = []
    if manifest.imported:
        notes.append("The model came in an archive, so it is not known whether it learned from any of these rows.")
    elif (source.name == trained_on.name and split == "train") or (
        source.reference == trained_on.reference and not fair.any()
    ):
        notes += _flattering(fair)  # the user asks for the training rows, or gave splits that leave no others
    elif not fair.all():
        notes.append(
            _left_out(bundle, source, split, fair, may_be_others=source.name != trained_on.name and not other_subjects)
        )
        positions = positions[fair]
    rows = rows_for(store, manifest, source, positions)
    if split == "train":
        rows = replace(rows, folds=None)
    guess = _guess(bundle.model, trained_on.with_concepts(manifest.concepts))
    if manifest.imported:  # the dataset that stands in for its own may have other classes
        guess = replace(guess, label=int(np.argmax(manifest.summary.label_rates)))
    return Outcomes.of(bundle.model, rows, source, positions, guess), [(bundle.model, rows)], notes


def _flattering(fair: NDArray[np.bool_]) -> Iterator[str]:
    if not fair.any():
        yield "The model learned from these rows, so the scores flatter it."
    elif not fair.all():
        yield f"{(~fair).sum():,} of these rows share an image or a subject with its training rows, which flatters it."


def _left_out(bundle: Bundle, source: Dataset, split: str, fair: NDArray[np.bool_], may_be_others: bool) -> str:
    """Says which rows are not scored, or refuses if that is all of them."""
    shared = (
        f"{(~fair).sum():,} of the {len(fair):,} {split} rows of {source.reference} share an image or a subject's id "
        f"with the rows that {bundle.reference} learned from"
    )
    advice = " If the same ids name other subjects here, add --other-subjects." * bool(
        may_be_others and source.subjects
    )
    copies = " Mirrored, turned and scaled copies count as one image." * bool(source.copies)
    if not fair.any():
        raise DCBMError(f"{shared}, so none is left to score.{advice or ' Choose another --split or --dataset.'}")
    return f"{shared}, and are left out.{copies}{advice}"


def _check_classes(bundle: Bundle, source: Dataset, split: str, positions: NDArray[np.intp]) -> None:
    if not len(positions):
        raise DCBMError(f"{source.reference} has no {split} rows. Choose another --split, or use --folds 5.")
    present = {source.classes[label] for label in np.unique(source.labels[positions])}
    if strangers := sorted(present - set(bundle.manifest.classes)):
        raise DCBMError(
            f"{source.reference} has classes that {bundle.reference} does not know: {', '.join(strangers[:10])}. "
            "Import it with a --label-map that merges or drops them."
        )


def _guess(model: FittedModel, trained_on: Dataset) -> Guess:
    train = trained_on.rows_of("train") if "train" in trained_on.splits else np.arange(len(trained_on.labels))
    concepts = torch.from_numpy(trained_on.concept_values[train])
    return Guess(int(np.bincount(trained_on.labels[train]).argmax()), model.attributes.commonest(concepts))
