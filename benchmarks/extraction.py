"""How near feature extraction comes to the bare backbone's rate.

    python benchmarks/extraction.py WORKSPACE DATASET [--images 640] [--backbone NAME]

The images and the backbone are copied to a temporary workspace, so nothing is cached. Extraction includes reading,
checking, decoding, resizing and storing. The bare rate is forward passes on ready pixels, in the same precision, as one
process with every core or as one process for each core, whichever is faster. Start-up is left out of every rate.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import Extractor, features_of
from dcbm.backbones.fetching import fetch_backbone
from dcbm.backbones.record import BackboneRecord
from dcbm.cluster import parallel_map, ray_session
from dcbm.data.dataset import load_dataset
from dcbm.data.decoding import decode_image
from dcbm.data.images import put_image, read_image
from dcbm.method.core.devices import best_device
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace

BARE_BATCHES = 5


def bare(store: Store, record: BackboneRecord, images: list[str], bfloat16: bool) -> tuple[float, torch.Tensor]:
    """Images a second, and one batch's features."""
    extractor = Extractor(load_backbone(store, record, best_device()), bfloat16)
    batch = images[: extractor.batch_size]
    pixels = torch.stack([extractor.backbone.prepare(decode_image(read_image(store, image))) for image in batch])
    extractor.forward(pixels)
    batches, began = BARE_BATCHES if bfloat16 else 2, time.perf_counter()
    for _ in range(batches):
        features = extractor.forward(pixels).cpu()
    return batches * len(pixels) / (time.perf_counter() - began), features


def stamped(function: Callable[[Any], Any], shard: list[str]) -> tuple[int, float, int, Any]:
    done = function(shard)
    return os.getpid(), time.time(), len(shard), done


def steady_rate(source: Store, record: BackboneRecord, images: list[str], spread: Any) -> float:
    """Each process's rate from the end of its first shard, which loads the backbone, to the end of its last."""
    ends: dict[int, list[tuple[float, int]]] = {}

    def timed_map(function: Callable[[Any], Any], shards: Iterable[Any]) -> Iterable[Any]:
        for process, at, count, done in spread(partial(stamped, function), shards):
            ends.setdefault(process, []).append((at, count))
            yield done

    with tempfile.TemporaryDirectory() as folder:
        store = open_workspace(folder)
        store.create(record.weights, source.read(record.weights))
        features_of(store, record, [put_image(store, read_image(source, image)) for image in images], map=timed_map)
    return sum(sum(count for _, count in each[1:]) / (each[-1][0] - each[0][0]) for each in ends.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--images", type=int, default=640)
    parser.add_argument("--backbone")
    options = parser.parse_args()
    store = open_workspace(options.workspace)
    record = fetch_backbone(store, options.backbone)
    images = list(dict.fromkeys(load_dataset(store, options.dataset).images))[: options.images]
    gpus = torch.cuda.device_count()

    (full, exact), (reduced, features) = (bare(store, record, images, bfloat16) for bfloat16 in (False, True))
    rates = {"bare, float32": full, "bare, one process": reduced}
    rates["extraction, one process"] = steady_rate(store, record, images, map)
    with ray_session():
        spread = partial(parallel_map, gpus=min(gpus, 1))
        workers = [True] * (gpus or torch.get_num_threads())
        rates["bare, on Ray's workers"] = sum(rate for rate, _ in spread(partial(bare, store, record, images), workers))
        rates["extraction, on Ray's workers"] = steady_rate(store, record, images, spread)

    fastest = max(rate for name, rate in rates.items() if name.startswith("bare"))
    for name, rate in rates.items():
        print(f"{name:30} {rate:7.1f} images/s  {rate / fastest:4.0%}")
    print(
        f"Least cosine between the features used and float32: {functional.cosine_similarity(exact, features).min():.5f}"
    )


if __name__ == "__main__":
    main()
