"""Do required recalls and error levels hold on unseen cases, and do the intervals hold the truth?

python benchmarks/decisions.py breast malignant --workspace WORKSPACE    five folds, three times over
PYTHONPATH=tests python benchmarks/decisions.py                          simulations with a known truth
PYTHONPATH=tests python benchmarks/decisions.py --clinics 40             the whole model, trained in simulated clinics
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dcbm.cli.common import percent, print_table
from dcbm.common.progress import progress
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.rows import UNKNOWN
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, cross_fit_folds, prepare_task

FOLDS, REPEATS, RUNS = 5, 3, 4000


def probe_scores(task: Task, label: int) -> np.ndarray:
    """A ridge-penalised logistic regression on the same features, its penalty chosen by inner folds."""
    known, test = task.rows("train") + task.rows("val"), task.rows("test")
    search = LogisticRegressionCV(Cs=np.logspace(-4, 0, 9), scoring="neg_log_loss", max_iter=1000)
    # All the principal components give the same fit as the features, and sooner.
    probe = make_pipeline(StandardScaler(), PCA(), search).fit(known.features, known.labels == label)
    return probe.predict_proba(test.features)[:, 1]


def on_real_data(whole: Task, name: str) -> None:
    label = whole.dataset.classes.index(name)
    requirements = {
        "None": {},
        "Recall 90%": {"min_recall": {name: 0.9}},
        "... with 90% confidence": {"min_recall": {name: 0.9}, "recall_confidence": 0.9},
        "Error level 10%": {"error_level": 0.1},
    }
    outcomes, truths, probed = defaultdict(list), [], []
    tasks = [(seed, task) for seed in range(REPEATS) for task in fold_tasks(whole, FOLDS, seed)]
    for seed, fold in progress("Cross-validating", tasks, unit="fold"):
        config = train_config({"seed": seed})
        task = fold.with_own_encoder(config)
        data, test = task.problem(cross_fit_folds(task.dataset, config)), task.rows("test")
        run = TrainingRun(task, config, data)
        run.advance()
        model = run.fitted()
        for title, required in requirements.items():
            set_decisions(model, data, replace(config, **required))
            for corrected in (False, True):
                answer = model.predict(test.features, test.concepts if corrected else None)
                abstains = model.candidates(answer, model.unfamiliar(test.features), corrected=corrected).sum(1) > 1
                outcomes[title, corrected].append(torch.stack([answer.labels == label, abstains]))
        truths.append(test.labels == label)
        probed.append(probe_scores(task, label))
    own, lines = torch.cat(truths), []
    for (title, corrected), parts in outcomes.items():
        said, abstains = torch.cat(parts, 1)
        shares = said[own], ~said[~own], abstains, (~said & ~abstains)[own], (said & ~abstains)[~own]
        lines.append((title, "yes" * corrected, *(percent(share.double().mean().item()) for share in shares)))
    headers = ["Required", "Corrected", "Sensitivity", "Specificity", "Handed over", f"Wrong: {name}", "Wrong: others"]
    print_table(headers, lines)
    areas = map(roc_auc_score, own.view(REPEATS, -1), np.concatenate(probed).reshape(REPEATS, -1))
    print(f"A linear probe on the same folds has an AUROC of {np.mean(list(areas)):.3f}.")


def simulated() -> None:
    from support.simulations import abstention, interval_coverage, true_recalls

    cases = [(subjects, separation) for subjects in (4, 8, 20, 60, 200, 1000) for separation in (0.5, 1.5, 4)]
    found = [interval_coverage(*case, RUNS) for case in progress("Simulating", cases, unit="case")]
    lines = [(*case, *map(percent, shares.values())) for case, shares in zip(cases, found, strict=True)]
    print_table(["Subjects", "Separation", *found[0]], lines, "How often a 95% interval holds the truth")
    lines = [
        (
            count,
            percent(true_recalls(count, 0.9, 0, RUNS).mean()),
            percent((true_recalls(count, 0.9, 0.9, RUNS) >= 0.9).mean()),
        )
        for count in (22, 50, 80, 300)
    ]
    print_table(["Cases", "Mean recall", "Met, with 90% confidence"], lines, "A required recall of 90%")
    counts = [300, 60, 25]
    errors, without, handed_over = abstention(counts, 0.05, RUNS)
    lines = list(zip(counts, map(percent, errors), map(percent, without), strict=True))
    print_table(["Cases", "Wrong", "Without abstaining"], lines, f"At 5% errors, it hands over {handed_over:.0%}")


def in_clinics(runs: int) -> None:
    """Each run trains a model on new patients. Each figure is a mean over runs, at the worst point of an interview."""
    from support import lesions

    clinics = {
        "300 patients": (lesions.Clinic(), {}),
        "120 patients": (lesions.Clinic(120), {}),
        "Weak signs": (lesions.Clinic(lacking=0.7), {}),
        "Uneven subjects": (lesions.Clinic(uneven=True), {}),
        "Balanced, 8% ill": (lesions.Clinic(600, melanomas=0.08), {"balance_classes": True}),
    }
    lines = []
    for title, (clinic, settings) in clinics.items():
        new, found = clinic.new_patients(5000), defaultdict(list)
        for seed in progress(title, range(runs), unit="model"):
            model, data = clinic.trained(seed, **settings)
            answers = lesions.moments(model, new)
            found["chances"].append(lesions.chances(answers))
            found["plain"].append(lesions.recalls(answers, new))
            lesions.require(model, data, **settings, error_level=0.1)
            found["wrong"].append(lesions.wrong_answers(model, answers, new))
            lesions.require(model, data, **settings, **lesions.RECALL, recall_confidence=0.9)
            found["met"].append((lesions.recalls(lesions.moments(model, new), new)[:, 1] >= 0.9).double())
            lesions.require(model, data, **settings, **lesions.RECALL)
            found["recalls"].append(lesions.recalls(lesions.moments(model, new), new))
            denied = model.predict(new.features, new.concepts.masked_fill(new.concepts == 1, UNKNOWN))
            found["denied"].append(lesions.recalls([denied], new)[0, 1])
        said, truth = torch.cat(found.pop("chances"), 1), new.labels.repeat(runs)
        mean = {name: torch.stack(each).mean(0) for name, each in found.items()}
        shares = mean["plain"][0, 1], mean["recalls"][:, 1].min(), *mean["recalls"][[0, -1], 0], mean["met"].min()
        shares += mean["denied"], mean["wrong"].max(), max(lesions.calibration_error(own, truth) for own in said)
        lines.append((title, *(percent(float(share)) for share in shares)))
    headers = ["Clinic", "Recall, unasked", "Asked for 90%", "Specificity", "... corrected", "Met, with 90% confidence"]
    print_table([*headers, "Signs only denied", "Wrong, at 10%", "Calibration error"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("must_find", nargs="?", help="the class that must not be missed")
    parser.add_argument("--workspace")
    parser.add_argument("--clinics", type=int, metavar="RUNS")
    given = parser.parse_args()
    if given.dataset:
        on_real_data(prepare_task(open_workspace(given.workspace), given.dataset), given.must_find)
    elif given.clinics:
        in_clinics(given.clinics)
    else:
        simulated()


if __name__ == "__main__":
    main()
