"""From a stored model and its held-out rows to the arrays of the betting tests."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import Map, features_of
from dcbm.backbones.phrases import DEFAULT_PHRASE_MODEL
from dcbm.backbones.record import BackboneRecord
from dcbm.data.dataset import Dataset
from dcbm.data.decoding import decode_input
from dcbm.data.holdout import together, unseen
from dcbm.data.images import checksums_of, read_image_file
from dcbm.data.vectors import Vector
from dcbm.errors import DCBMError, unknown_name
from dcbm.importance.banks import BANKS, Bank, Features, model_bank, phrase_bank, probe_bank
from dcbm.importance.evidence import Finding
from dcbm.importance.inputs import Inputs, Question, examine, positions
from dcbm.importance.settings import Settings
from dcbm.models.bundles import Bundle
from dcbm.models.samples import unseen_by
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

HEADS = ("full", "explicit", "implicit")


@dataclass(frozen=True)
class Target:
    """Which part of a model is tested, against which concepts, and on which rows."""

    bundle: Bundle
    dataset: Dataset
    head: str = "full"
    bank: str = "model"
    phrases: list[str] | None = None
    phrase_model: str = DEFAULT_PHRASE_MODEL
    other_subjects: bool = False  # than those with the same ids in the model's own dataset

    def __post_init__(self) -> None:
        if self.head not in HEADS:
            raise DCBMError(unknown_name("head", self.head, HEADS))
        if self.bank not in BANKS:
            raise DCBMError(unknown_name("bank", self.bank, BANKS))
        if (self.bank == "phrases") != (self.phrases is not None):
            raise DCBMError("--phrases FILE is the bank called phrases. Give it alone, or --bank model or probes.")


def examine_model(store: Store, target: Target, question: Question, settings: Settings, map: Map) -> list[Finding]:
    """`question.image` is the path of an image file."""
    manifest = target.bundle.manifest
    positions(question.classes, manifest.classes, "class")  # before anything slow
    image = None
    skipped: tuple[str, ...] = ()
    if question.image is not None:
        data = read_image_file(Path(str(question.image)), str(question.image))
        image, skipped = decode_input(data, str(question.image), manifest.backbone.rendering), checksums_of(data)
    reference, tested = held_out_images(store, target, settings.seed, skipped)
    bank = _bank(store, target, question, map)
    features = {
        backbone.id: _features(store, backbone, reference + tested, image, map)
        for backbone in {record.id: record for record in (manifest.backbone, bank.backbone)}.values()
    }
    class_scores, labels = _class_scores(target, features[manifest.backbone.id])
    if image is not None:
        question = replace(question, image=-1, classes=question.classes or [manifest.classes[labels[-1]]])
    inputs = Inputs(
        class_scores,
        scores=bank.score(features[bank.backbone.id]),
        class_names=manifest.classes,
        concept_names=[concept.name for concept in bank.concepts],
        reference_rows=len(reference),
        attributes=[concept.attribute for concept in bank.concepts],
    )
    marked = {concept.name for concept in bank.concepts if concept.model_labelled}
    findings = examine(inputs, replace(question, concepts=None), settings, map)
    return [replace(finding, model_labelled=finding.concept in marked) for finding in findings]


def held_out_images(
    store: Store, target: Target, seed: int, skipped: tuple[str, ...] = ()
) -> tuple[list[str], list[str]]:
    """Validation images and test images: one for each subject, none twice, and none that was trained on."""
    dataset, manifest = target.dataset, target.bundle.manifest
    usable = unseen_by(store, manifest, dataset, target.other_subjects)
    usable &= unseen(dataset, dataset, ["train"])  # probes learn from those
    units, taken = together(dataset), set()
    chosen: dict[str, list[str]] = {"val": [], "test": []}
    for split, images in chosen.items():
        for row in np.random.default_rng(seed).permutation(dataset.rows_of(split)):
            if usable[row] and units[row] not in taken and dataset.images[row] not in skipped:
                images.append(dataset.images[row])
                taken.add(units[row])
    if not chosen["test"]:
        raise DCBMError(
            f"{dataset.reference} has no test rows that {target.bundle.reference} has not seen. "
            "Import new images with a test split, and name that dataset in --dataset. If its ids name other subjects "
            "than the model's same ids, add --other-subjects."
        )
    if left_out := len(dataset.rows_of("test")) - len(chosen["test"]):
        logger.info("Leaving out %d test rows that repeat a subject or an image, or that the model has seen.", left_out)
    return chosen["val"], chosen["test"]


def _bank(store: Store, target: Target, question: Question, map: Map) -> Bank:
    wanted = None if question.concepts is None else [str(name) for name in question.concepts]
    if target.phrases is not None:
        if target.dataset.rendering.vector_width:
            raise DCBMError(f"{target.dataset.reference} holds features, and phrases are matched with images.")
        bank = phrase_bank(store, target.phrases, target.phrase_model, wanted)
        return replace(bank, backbone=bank.backbone.with_rendering(target.bundle.manifest.backbone.rendering))
    if target.bank == "probes":
        return probe_bank(store, target.bundle, target.dataset, wanted, map)
    return model_bank(target.bundle, wanted)


def _features(
    store: Store, backbone: BackboneRecord, images: list[str], last: Image.Image | Vector | None, map: Map
) -> Features:
    """The features of stored images and, after them, of one that is not kept."""
    features = features_of(store, backbone, images, map=map)
    if last is None:
        return features
    network = load_backbone(store, backbone)
    with torch.no_grad():
        return np.vstack([features, network(network.prepare(last)[None]).numpy()])


def _class_scores(target: Target, features: Features) -> tuple[Features, list[int]]:
    """The head's logits less their mean over classes, which decides nothing; and the whole model's labels."""
    model, inputs = target.bundle.model, torch.from_numpy(features)
    answer = model.predict(inputs)
    chosen: torch.Tensor | None = answer.logits
    if target.head == "explicit":
        chosen = answer.explanation.logits if answer.explanation else None
    elif target.head == "implicit":
        chosen = model.implicit_logits(inputs)
    if chosen is None:
        method = target.bundle.manifest.train_config.method
        raise DCBMError(f"{target.bundle.reference}, a {method} model, has no {target.head} head. Use --head full.")
    return (chosen - chosen.mean(1, keepdim=True)).numpy(), answer.labels.tolist()
