"""A sweep that chooses among encoders, against a sweep of each of them.

    python benchmarks/sweep_encoders.py WORKSPACE DATASET [--backbones NAME ...] [--sizes 112 224] [--trials 24]

Each arm works on a copy of the workspace, made of hard links beside it, without its features, sweeps and models. Each
starts Ray once. Downloads are not timed.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from processor_time import measured

PARTS = ("label_accuracy", "auroc", "concept_accuracy", "corrected_accuracy")


def measure(arm: str, options: argparse.Namespace) -> dict[str, Any]:
    import dcbm
    from dcbm.cluster import ray_session

    source = Path(options.workspace).absolute()
    left_out = ["sweeps", "models", "releases", "features"]
    with tempfile.TemporaryDirectory(dir=source.parent) as folder, ray_session():
        ignore = shutil.ignore_patterns(*left_out)
        workspace = shutil.copytree(source, Path(folder, "workspace"), ignore=ignore, copy_function=os.link)
        each = [([backbone], [size]) for backbone in options.backbones for size in options.sizes]
        lines = []
        for backbones, sizes in [(options.backbones, options.sizes)] if arm == "race" else each:
            result = dcbm.sweep(
                options.dataset, backbone=backbones, sizes=sizes, trials=options.trials, workspace=workspace
            )
            scores = result.trials[0].scores
            named = (f"{name} {scores[name]:.1%}" for name in PARTS)
            lines += [f"{result.encoder.title}: {', '.join(named)}", *result.about_encoder(), *result.about_gain(), ""]
    return {"lines": lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--backbones", nargs="+", default=["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[112, 224])
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--measure", choices=["race", "each"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options)))
        return

    from dcbm.backbones.backbone import at_size, fetch_backbone
    from dcbm.store.workspace import open_workspace

    store, results = open_workspace(options.workspace), []
    for name in options.backbones:
        for size in options.sizes:
            fetch_backbone(store, at_size(name, fetch_backbone(store, name), size) or name)
    for arm in ("race", "each"):
        results.append(result := measured("--measure", arm))
        print(f"{arm}: {result['seconds']:.0f} s, and {result['processor_seconds']:.0f} s of processor time")
        print(*result["lines"], sep="\n", flush=True)
    clock, processor = (results[0][key] / results[1][key] for key in ("seconds", "processor_seconds"))
    print(f"The race takes {clock:.0%} of the time, and {processor:.0%} of the processor time.")


if __name__ == "__main__":
    main()
