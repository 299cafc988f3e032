"""The default model's accuracy, and what corrections gain, on rows that chose nothing.

python benchmarks/accuracy.py DATASET --workspace WORKSPACE [--keep-concepts cub-10] [--folds 5] [--seeds 3]

Each seed is scored on the test rows or, with --folds, on every row once, in folds of its own.
"""

import argparse
import statistics
from collections.abc import Iterator

import numpy as np
import torch
from second_reader import reader_gains
from sklearn.linear_model import RidgeCV
from torch import Tensor

from dcbm.cli.common import percent, print_table
from dcbm.common.progress import progress
from dcbm.evaluation.corrections import MISTAKEN_SHARE, Judged, intervention_curve, score_rectification
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core import metrics
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import UNKNOWN, Rows
from dcbm.method.core.scaling import moments
from dcbm.method.core.visibility import find_unseen
from dcbm.options.base import read_pairs
from dcbm.store.workspace import open_workspace
from dcbm.training.encoders import feature_weights
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, cross_fit_folds, prepare_task

SUGGESTED = 11
FEWEST_CASES = 15  # for a concept's AUROC to count

Line = tuple[str, str]


def per_row(model: FittedModel, rows: Rows) -> dict[str, Tensor]:
    encoding = model.encode_rows(rows)
    answer = model.answer(encoding)
    unfamiliar = model.unfamiliar(rows.features)
    explained = model.explained(encoding, answer, unfamiliar)
    shares = {
        "Label accuracy": answer.labels == rows.labels,
        "... from the concepts alone": answer.explanation.labels == rows.labels,
        "Concept accuracy": answer.verdicts == rows.concepts,
        "... looking up the predicted class": model.class_lookup(answer.labels) == rows.concepts,
        "Attribute accuracy": model.attributes.total(answer.verdicts != rows.concepts) == 0,
        "Unfamiliar": unfamiliar,
        "Explained": explained,
    }
    if (settled := model.settles(encoding, rows.concepts, answer.labels)) is not None:
        shares["... of which confirmed"] = settled[explained & (settled != UNKNOWN)] == 1
        shares["Settled by the true concepts"] = model.settles(encoding, rows.concepts, rows.labels) == 1
    return shares


def probe(task: Task) -> Tensor:
    """[test rows, classes + concepts]: ridge regressions on the same features, each with its own best penalty."""
    known, test = task.rows("train") + task.rows("val"), task.rows("test")
    classes = torch.nn.functional.one_hot(known.labels, len(task.dataset.classes))
    mean, scale = moments(known.features)
    scale = scale if (weights := feature_weights(task.backbone, 1)) is None else scale / weights[0]
    ridge = RidgeCV(np.logspace(-2, 2, 9) * len(mean), alpha_per_target=True)
    ridge.fit(((known.features - mean) / scale).numpy(), torch.cat([classes, known.concepts.clamp(min=0)], 1).numpy())
    return torch.from_numpy(ridge.predict(((test.features - mean) / scale).numpy()))


def scores_of(judged: Judged, probed: Tensor) -> dict[str, float]:
    parts = [per_row(*each) for each in judged]
    scores = {name: torch.cat([part[name] for part in parts]).double().mean().item() for name in parts[0]}
    truth = torch.nn.functional.one_hot(torch.cat([rows.labels for _, rows in judged]))
    for name, corrected in (("AUROC", False), ("... once corrected", True)):
        logits = [model.predict(rows.features, rows.concepts if corrected else None).logits for model, rows in judged]
        scores[name] = metrics.aurocs(torch.cat(logits).log_softmax(1), truth).nanmean().item()
    of_labels, of_concepts = probed.tensor_split([truth.shape[1]], 1)
    scores["A ridge probe's label accuracy"] = metrics.accuracy(of_labels.argmax(1), truth.argmax(1))
    scores["... and AUROC"] = metrics.aurocs(of_labels, truth).nanmean().item()
    concepts = torch.cat([rows.concepts for _, rows in judged])
    own = torch.cat(
        [model.concept_probabilities(model.predict(rows.features).concept_logits) for model, rows in judged]
    )
    common = (concepts == 1).sum(0).minimum((concepts == 0).sum(0)) >= FEWEST_CASES
    areas, probes = (metrics.aurocs(each, concepts)[common] for each in (own, of_concepts))
    scores |= {"Concept AUROC": areas.mean().item(), "... the probe's": probes.mean().item()}
    return scores | {"... the probe's greatest lead on any concept": (probes - areas).max().item()}


def removed(before: int, after: int) -> str:
    return f"{percent(1 - after / before if before else None)} ({before} to {after})"


def pooled_gains(judged: Judged) -> Iterator[Line]:
    for name, share in (("", 0), (", a tenth of them wrongly", MISTAKEN_SHARE)):
        errors = [point.errors for point in intervention_curve(judged, judged[0][0].choices.policy, share)]
        yield f"Label errors removed by correcting all{name}", removed(errors[0], errors[-1])
        if len(errors) > SUGGESTED + 1:
            yield f"... by correcting {SUGGESTED} suggested", removed(errors[0], errors[SUGGESTED])
        yield "... at the worst point of that curve", removed(errors[0], max(errors[1:]))
    rectified = score_rectification(judged)
    yield "Concept errors removed by giving the label", removed(rectified.wrong_before, rectified.wrong_after)
    yield "... by looking up the true class", removed(rectified.wrong_before, rectified.wrong_by_class_lookup)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workspace")
    parser.add_argument("--keep-concepts")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folds", type=int)
    parser.add_argument("--setting", action="append")
    parser.add_argument("--readers", help="A table of two readers' answers. The second then plays the expert.")
    given = parser.parse_args()
    store, settings = open_workspace(given.workspace), read_pairs(given.setting, "--setting", "KEY=VALUE")
    whole = prepare_task(store, given.dataset, keep_concepts=given.keep_concepts, config=train_config(settings))
    by_seed, tasks, unseen, probed = [], [], [], []
    for seed in progress("Training", range(given.seeds), unit="seed"):
        by_seed.append([])
        probed.append([])
        config = train_config(settings | {"seed": seed})
        for task in fold_tasks(whole, given.folds, seed) if given.folds else [whole]:
            tasks.append(task := task.with_own_encoder(config) if given.folds else task)
            problem = task.problem(cross_fit_folds(task.dataset, config))
            run = TrainingRun(task, config, problem)
            run.advance()
            by_seed[-1].append((model := run.fitted(), run.rows("test")))
            unseen.append(find_unseen(model, problem).double().mean().item())
            probed[-1].append(probe(task))
    scores = [scores_of(each, torch.cat(own)) for each, own in zip(by_seed, probed, strict=True)]
    judged = [pair for each in by_seed for pair in each]
    lines = []
    for name in scores[0]:
        values = [each[name] for each in scores]
        lines.append((name, f"{statistics.mean(values):.2%} ({percent(min(values))} to {percent(max(values))})"))
    lines.append(("Attributes that are not seen", percent(statistics.mean(unseen))))
    lines += pooled_gains(judged)
    if given.readers:
        lines += [(name, removed(*errors)) for name, errors in reader_gains(given.readers, judged, tasks).items()]
    print_table(["", f"{given.seeds} seeds, {sum(len(rows) for _, rows in by_seed[0]):,} rows each"], lines)


if __name__ == "__main__":
    main()
