"""What do a few answers about a new concept gain, and does the estimate on the page foresee it?

    python benchmarks/new_concept.py demo --concept halo --workspace COPY
    python benchmarks/new_concept.py breast --concept Shape --workspace COPY
    python benchmarks/new_concept.py leaves --concept coin --workspace COPY

The expert is simulated. The concept is the demo's halo, a column that is first taken out of the table, or the toss of
a coin. Its true value in every row checks the explanations. Each seed stores two models, so give it a copy.
"""

import argparse
import uuid
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

import dcbm
from dcbm.data.concepts import UNKNOWN, Concept
from dcbm.data.dataset import Dataset, load_dataset, save_dataset
from dcbm.data.demo.flowers import KINDS
from dcbm.data.holdout import pooled_rows
from dcbm.data.readings import attribute_codes
from dcbm.method.core.metrics import confirmed_share
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import rows_for
from dcbm.reviews.cells import values_of
from dcbm.reviews.new_concepts import gain_of
from dcbm.reviews.questions import QuestionList
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace


def with_truth(dataset: Dataset, concept: str, seed: int) -> Dataset:
    """With that concept in every row."""
    if concept not in ("halo", "coin"):
        return dataset
    halos = [KINDS[dataset.classes[label]].halo for label in dataset.labels] if concept == "halo" else None
    column: NDArray[np.bool_] = np.array(halos or np.random.default_rng(seed).random(len(dataset.images)) < 0.5)
    values = np.column_stack([dataset.concept_values, column]).astype(np.int8)
    return replace(dataset, concepts=[*dataset.concepts, Concept(concept)], concept_values=values, readings=None)


def checked(store: Store, model: str, truth: Dataset, concept: str) -> str:
    """Against every true value: out of fold on the train and val rows, and on the test rows."""
    bundle, words = load_bundle(store, model), []
    own = torch.tensor([each.attribute == concept for each in bundle.manifest.concepts])
    for title, positions in (("out of fold", pooled_rows(truth)), ("test", truth.rows_of("test"))):
        rows, fitted = rows_for(store, bundle.manifest, truth, positions), bundle.model
        answer = fitted.answer(encoding := fitted.encode_rows(rows))
        explained = fitted.explained(encoding, answer, fitted.unfamiliar(rows.features, rows.folds))
        settled, true = (fitted.settles(encoding, rows.concepts, labels) for labels in (answer.labels, rows.labels))
        assert true is not None
        shares = {
            "accuracy": (answer.labels == rows.labels).double().mean(),
            "settled": (true == 1).double().mean(),
            "explained": explained.double().mean(),
            "confirmed": confirmed_share(explained, settled),
        }
        if own.any():
            is_known = (rows.concepts[:, own] != UNKNOWN).all(1)
            said, real = fitted.concept_probabilities(answer.concept_logits)[:, own], rows.concepts[:, own]
            shares[f"{concept} right"] = (answer.verdicts[:, own] == real).all(1)[is_known].double().mean()
            sureness = said.amax(1) if own.sum() > 1 else torch.maximum(said, 1 - said)
            shares["and sure of it"] = sureness[is_known].mean()
        words.append(f"    {title}: " + ", ".join(f"{key} {share or 0:.1%}" for key, share in shares.items()))
    return "\n".join(words)


def measure(workspace: str, source: str, concept: str, answers: int, seed: int) -> None:
    store, name = open_workspace(workspace), f"{source}-{uuid.uuid4().hex[:6]}"
    truth = with_truth(load_dataset(store, source), concept, seed)
    save_dataset(store, replace(truth.with_concepts([c for c in truth.concepts if c.attribute != concept]), name=name))
    before = dcbm.train(name, seed=seed, workspace=workspace).model
    print(f"Seed {seed}, without {concept}:\n{checked(store, before, truth, concept)}")

    values = values_of(truth.concepts, concept)
    codes = dict(zip(truth.images, attribute_codes(truth.concept_values, truth.concepts)[concept], strict=True))
    is_scale = any(each.ordered for each in truth.concepts if each.attribute == concept)
    made = dcbm.add_concept(before, concept, values=values, ordered=is_scale, workspace=workspace)
    worklist = QuestionList(store, name, made.name)
    for count, question in enumerate(worklist.questions().questions[:answers], 1):
        code = codes[question.image]
        worklist.answer("simulated", (question.image, concept), None if code == UNKNOWN else values[code])
        if count % 20 == 0:
            print(f"  {gain_of(worklist).summary}")

    dcbm.merge_reviews(name, workspace=workspace)
    after = dcbm.train(name, seed=seed, workspace=workspace).model
    scores = dcbm.evaluate(after, workspace=workspace)
    print(f"  With {answers} answers:\n{checked(store, after, truth, concept)}")
    print(
        f"    dcbm evaluate: explained {scores.explained_share:.1%}, confirmed {scores.confirmed_share or 0:.1%}, "
        f"and {scores.unchecked_explanations} of {scores.rows} rows unchecked",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--concept", required=True)
    parser.add_argument("--workspace", required=True)
    parser.add_argument("--answers", type=int, default=80)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for seed in range(options.seeds):
        measure(options.workspace, options.dataset, options.concept, options.answers, seed)


if __name__ == "__main__":
    main()
