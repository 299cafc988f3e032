"""Tracing a model to ONNX, and checking the file against the model."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcbm.backbones.backbone import Backbone, load_backbone, probe_pixels
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError, NotFoundError
from dcbm.export.graph import Graph, metadata
from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import UNKNOWN
from dcbm.models.bundles import Bundle
from dcbm.store.base import Store

_MAX_BYTES = 2_000_000_000  # of one protobuf message
_CHECKED_IMAGES = 8
_MAX_DIFFERENCE = 1e-3  # between probabilities
_DRAWN = ("explained", "confirmation", "hangs_on")  # rounding can tip one of a row's draws, so one row may differ
_OTHERWISE = "Export an archive instead: give a file that ends in .zip."

logger = logging.getLogger(__name__)


def to_onnx(store: Store, bundle: Bundle) -> tuple[bytes, float]:
    """The file, and the largest difference between its probabilities and the model's."""
    if bundle.manifest.backbone.rendering.vector_width:
        raise DCBMError(f"{bundle.reference} takes vectors, and an ONNX file starts from pixels. {_OTHERWISE}")
    if bundle.manifest.backbone.cuts_boxes:
        raise DCBMError(
            f"{bundle.reference} takes its second look as 0.2 did, which one ONNX graph cannot. "
            "Train it again, or export an archive: give a file that ends in .zip."
        )
    if (size := store.size(bundle.manifest.backbone.weights)) > _MAX_BYTES:
        raise DCBMError(f"The backbone has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2. {_OTHERWISE}")
    graph = Graph(load_backbone(store, bundle.manifest.backbone, as_published=True), bundle)
    cases = _cases(graph, _pixels(store, bundle, graph.backbone))
    if bundle.manifest.inputs:
        cases = [(*case, _inputs(bundle, len(case[0]))) for case in cases]
    logger.info("Tracing %s.", bundle.reference)
    data = _traced(graph, cases[-1], bundle)
    logger.info("Checking the file against the model.")
    return data, _largest_difference(data, graph, cases)


def _pixels(store: Store, bundle: Bundle, backbone: Backbone) -> Tensor:
    """Some validation images, if the dataset is here, and noise."""
    images = []
    with suppress(NotFoundError):
        dataset = load_dataset(store, bundle.manifest.dataset)
        images = [read_image(store, dataset.images[row]) for row in dataset.rows_of("val")[:_CHECKED_IMAGES]]
    noise = probe_pixels(backbone.size, rows=3)
    return torch.stack([*(backbone.prepare(backbone.decode(image)) for image in images), *noise])


def _cases(graph: Graph, pixels: Tensor) -> list[tuple[Tensor, ...]]:
    """One row; all without corrections; and all with a random half of the attributes answered at random."""
    attributes = graph.model.attributes
    if not attributes.count:
        return [(pixels[:1],), (pixels,)]
    with seeded(0):
        values = attributes.verdicts(torch.randn(len(pixels), len(attributes.grouped))).to(torch.int8)
        told = values.masked_fill(attributes.spread(torch.rand(len(pixels), attributes.count) < 0.5), UNKNOWN)
    return [(pixels[:1], told[:1]), (pixels, torch.full_like(told, UNKNOWN)), (pixels, told)]


def _inputs(bundle: Bundle, rows: int) -> Tensor:
    """Made-up ones, of which a third are missing."""
    ranges, inputs = bundle.model.input_ranges(), bundle.manifest.inputs
    with seeded(0):
        columns = [
            torch.randint(len(own.values), (rows,)).float() if own.values else low + (high - low) * torch.rand(rows)
            for own, (low, high) in zip(inputs, ranges, strict=True)
        ]
        return torch.stack(columns, 1).masked_fill(torch.rand(rows, len(inputs)) < 1 / 3, torch.nan)


def _traced(graph: Graph, example: tuple[Tensor, ...], bundle: Bundle) -> bytes:
    outputs = list(graph(*example))
    try:
        with _quietly():
            program = torch.onnx.export(
                graph,
                example,
                input_names=graph.inputs,
                output_names=outputs,
                dynamic_shapes=[{0: "rows"}] * len(example),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise DCBMError(f"{bundle.reference} cannot be written as ONNX: {cause}\n{_OTHERWISE}") from error
    assert program is not None
    program.model.metadata_props.update(metadata(bundle))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def _largest_difference(data: bytes, graph: Graph, cases: list[tuple[Tensor, ...]]) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    largest = 0.0
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        feeds = [{name: value.numpy() for name, value in zip(graph.inputs, case, strict=True)} for case in cases]
        answers = [session.run(None, feed) for feed in feeds]
    except Exception as error:  # its errors have no base class of their own
        raise DCBMError(f"ONNX Runtime cannot run the exported model: {str(error)[:300]}\n{_OTHERWISE}") from error
    for case, answer in zip(cases, answers, strict=True):
        for (name, expected), given in zip(graph(*case).items(), answer, strict=True):
            largest = max(largest, _difference(name, expected.numpy(), given))
    return largest


def _difference(name: str, expected: Any, given: Any) -> float:
    if expected.shape == given.shape:
        if name in _DRAWN and (~np.isclose(expected, given, atol=_MAX_DIFFERENCE)).sum() <= 1:
            return 0.0
        if expected.dtype.kind == "f" and (difference := float(np.abs(expected - given).max())) <= _MAX_DIFFERENCE:
            return difference
        if np.array_equal(expected, given):
            return 0.0
    raise DCBMError(f"In ONNX, the output {name!r} differs from the model's, so nothing was written. {_OTHERWISE}")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter comments on its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
