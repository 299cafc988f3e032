"""The default model's accuracy, and what corrections gain, on rows that chose nothing.

python benchmarks/accuracy.py DATASET --workspace WORKSPACE [--keep-concepts cub-10] [--folds 5] [--seeds 3]

Each seed is scored on the test rows or, with --folds, on every row once, in folds of its own.
"""

import argparse
import statistics
from collections.abc import Iterator

import torch
from second_reader import reader_gains
from torch import Tensor

from dcbm.cli.common import percent, print_table
from dcbm.common.progress import progress
from dcbm.evaluation.corrections import MISTAKEN_SHARE, Judged, intervention_curve, score_rectification
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core import metrics
from dcbm.method.core.fitted import SEEN, FittedModel
from dcbm.method.core.rows import Rows
from dcbm.method.dcbm.inference import Inference
from dcbm.options.base import read_pairs
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import prepare_task

SUGGESTED = 11

Line = tuple[str, str]


def per_row(model: FittedModel, rows: Rows) -> dict[str, Tensor]:
    encoding = model.encode_rows(rows)
    answer = model.answer(encoding)
    shares = {
        "Label accuracy": answer.labels == rows.labels,
        "... from the concepts alone": answer.explanation.labels == rows.labels,
        "Concept accuracy": answer.verdicts == rows.concepts,
        "... looking up the predicted class": model.class_lookup(answer.labels) == rows.concepts,
        "Attribute accuracy": model.attributes.total(answer.verdicts != rows.concepts) == 0,
        "Attributes that are not seen": (model.unseen != SEEN).expand(len(rows), -1),
        "Explained": answer.explanation.explained,
        "Unfamiliar": model.unfamiliar(rows.features),
    }
    if model.explained_support is not None:
        support = model.infer(Inference.support_logits, encoding, rows.concepts).softmax(1)
        shares["Settled by the true concepts"] = support[torch.arange(len(rows)), rows.labels] > model.explained_support
    return shares


def scores_of(judged: Judged) -> dict[str, float]:
    parts = [per_row(*each) for each in judged]
    scores = {name: torch.cat([part[name] for part in parts]).double().mean().item() for name in parts[0]}
    truth = torch.nn.functional.one_hot(torch.cat([rows.labels for _, rows in judged]))
    for name, corrected in (("AUROC", False), ("... once corrected", True)):
        logits = [model.predict(rows.features, rows.concepts if corrected else None).logits for model, rows in judged]
        scores[name] = metrics.aurocs(torch.cat(logits).log_softmax(1), truth).nanmean().item()
    return scores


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
    parser.add_argument("--strangers", help="A dataset whose images should all be flagged as unfamiliar.")
    given = parser.parse_args()
    store, settings = open_workspace(given.workspace), read_pairs(given.setting, "--setting", "KEY=VALUE")
    whole = prepare_task(store, given.dataset, keep_concepts=given.keep_concepts)
    by_seed, tasks = [], []
    for seed in progress("Training", range(given.seeds), unit="seed"):
        by_seed.append([])
        for task in fold_tasks(whole, given.folds, seed) if given.folds else [whole]:
            run = TrainingRun(task, train_config(settings | {"seed": seed}))
            run.advance()
            by_seed[-1].append((run.fitted(), run.rows("test")))
            tasks.append(task)
    scores, judged = [scores_of(each) for each in by_seed], [pair for each in by_seed for pair in each]
    lines = []
    for name in scores[0]:
        values = [each[name] for each in scores]
        lines.append((name, f"{statistics.mean(values):.2%} ({percent(min(values))} to {percent(max(values))})"))
    lines += pooled_gains(judged)
    if given.readers:
        lines += [(name, removed(*errors)) for name, errors in reader_gains(given.readers, judged, tasks).items()]
    if given.strangers:
        features = torch.from_numpy(prepare_task(store, given.strangers).features)
        flagged = torch.cat([model.unfamiliar(features) for model, _ in judged])
        lines.append((f"Unfamiliar in {given.strangers}", f"{int(flagged.sum())} of {len(flagged)}"))
    print_table(["", f"{given.seeds} seeds, {sum(len(rows) for _, rows in by_seed[0]):,} rows each"], lines)


if __name__ == "__main__":
    main()
