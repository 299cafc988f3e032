"""How import and training grow with the number of rows.

    python benchmarks/scale.py FOLDER [--rows 10000 100000] [--concepts 300] [--only import|train|copies]
    python benchmarks/scale.py FOLDER --only whole --rows 100000 1000000 --concepts 20

FOLDER gets generated tables, tiny images and workspaces. Each measurement runs in a process of its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray
from PIL import Image

CLASSES, FEATURES, WIDE_FEATURES = 50, 384, 1024


def generate(rows: int, concepts: int) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
    """Labels, and concepts that follow the class four times in five and are unknown once in twenty."""
    random = np.random.default_rng(0)
    typical = random.random((CLASSES, concepts)) < 0.3
    labels = random.integers(CLASSES, size=rows)
    values = (typical[labels] ^ (random.random((rows, concepts), dtype=np.float32) < 0.2)).astype(np.int8)
    values[random.random((rows, concepts), dtype=np.float32) < 0.05] = -1
    return labels, values


def write_inputs(folder: Path, rows: int, concepts: int) -> None:
    paths = [f"images/{row // 1000}/{row}.bmp" for row in range(rows)]
    for row, path in enumerate(folder / path for path in paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("RGB", (1, 1), row.to_bytes(3)).save(path)
    labels, values = generate(rows, concepts)
    words = pa.array(["", "no", "yes"])
    columns = {"image": paths, "label": [f"class {label}" for label in labels]}
    columns["patient"] = [f"P{row // 3}" for row in range(rows)]
    table = pa.table(columns | {f"sign {i}": words.take(values[:, i] + 1) for i in range(concepts)})
    pyarrow.csv.write_csv(table, folder / f"{rows}.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    pyarrow.parquet.write_table(table, folder / f"{rows}.parquet")


def time_import(table: Path, workspace: str, concepts: int) -> tuple[float, str]:
    """The whole import, with splits made by subject, less the two steps that read and copy the images."""
    from dcbm.api import import_dataset as importing
    from dcbm.data.importing.apply import dataset as applying

    on_images = []

    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start = time.perf_counter()
            outcome = step(*arguments)
            on_images.append(time.perf_counter() - start)
            return outcome

        return run

    with (
        patch.object(applying, "check_pictures", timed(applying.check_pictures)),
        patch.object(importing, "store_pictures", timed(importing.store_pictures)),
    ):
        start = time.perf_counter()
        result = importing.import_dataset(table, name=table.name, workspace=workspace)
        seconds = time.perf_counter() - start
    assert len(result.concepts) == concepts
    return seconds - sum(on_images), f"and {sum(on_images):.1f} s on images"


def time_copies(rows: int, spread: float) -> tuple[float, str]:
    """A tenth of the pictures are turned copies. The lower the `spread`, the more the others look alike."""
    from scipy.sparse import csgraph  # noqa: F401 - its loading is not timed
    from scipy.spatial import KDTree  # noqa: F401

    from dcbm.data.likeness import Pair, copy_groups, grey_sketch, is_turned_copy

    random, copies, compared = np.random.default_rng(0), rows // 10, []
    coarse = random.uniform(60, 200, (6, 6)) + spread * random.normal(0, 40, (rows - copies, 6, 6))

    def picture(row: int) -> Image.Image:
        own = Image.fromarray(coarse[row % len(coarse)].clip(0, 255).astype(np.uint8)).resize((48, 48))
        return own if row < len(coarse) else own.transpose(Image.Transpose(row % 7)).resize((36, 36))

    def confirm(pairs: list[Pair]) -> list[bool]:
        compared.extend(pairs)
        return [is_turned_copy(picture(one), picture(other), turn) for one, other, turn in pairs]

    sketches = [grey_sketch(picture(row)) for row in range(rows)]
    start = time.process_time()
    groups = copy_groups(sketches, confirm)
    found, wrong = (groups[:copies] == groups[-copies:]).sum(), len(coarse) - len(set(groups[:-copies]))
    remark = f"to find {found:,} of {copies:,} copies, and {wrong:,} that are none, in {len(compared):,} comparisons"
    return time.process_time() - start, remark


def time_training(rows: int, concepts: int, epochs: int) -> tuple[float, str]:
    """The epochs of the default model, on generated features."""
    import torch

    from dcbm.method.core.rows import Rows, TrainingData
    from dcbm.method.core.stack import train_together
    from dcbm.method.core.trainer import Trainer
    from dcbm.method.families import family_of
    from dcbm.training.settings import train_config

    torch.manual_seed(0)
    labels, values = map(torch.from_numpy, generate(rows, concepts))
    every = Rows(values.float() @ torch.randn(concepts, FEATURES) + torch.randn(rows, FEATURES), labels, values)
    names = [[str(number) for number in range(count)] for count in (CLASSES, concepts)]
    problem = TrainingData(every[: rows * 70 // 100], every[rows * 70 // 100 : rows * 85 // 100], *names, [])
    config = train_config({"epochs": epochs})
    trainer = Trainer(family_of(config), problem, config)
    few_rows = replace(problem, train=problem.train[:256])
    train_together([Trainer(family_of(config), few_rows, config)], 1)  # the first steps are slower
    start = time.perf_counter()
    train_together([trainer], epochs)
    return (time.perf_counter() - start) / epochs, "an epoch"


def import_features(folder: Path, rows: int, concepts: int) -> None:
    import dcbm
    from dcbm.store.workspace import open_workspace
    from dcbm.training.tasks import prepare_task

    labels, values = generate(rows, concepts)
    random = np.random.default_rng(0)
    directions = random.standard_normal((concepts, WIDE_FEATURES), np.float32)
    features = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float32, (rows, WIDE_FEATURES))
    for start in range(0, rows, 10_000):
        signal = (values[start : start + 10_000] == 1) @ directions
        features[start : start + 10_000] = signal + 10 * random.standard_normal(signal.shape, np.float32)
    signs = {f"sign {i}": pa.array(values[:, i] == 1, mask=values[:, i] < 0) for i in range(concepts)}
    table = pa.table({"label": [f"class {label}" for label in labels]} | signs)
    with patch("os.fsync", lambda _: None):  # this step is not timed, and would wait for the disk at every row
        dcbm.import_dataset(table, features=features, name=f"rows-{rows}", workspace=folder / "workspace")
    prepare_task(open_workspace(folder / "workspace"), f"rows-{rows}")  # fills the cache


def time_whole(folder: Path, rows: int, epochs: int) -> tuple[float, str]:
    """`dcbm train` and `dcbm evaluate`, with everything that they read, choose and store."""
    import dcbm

    start = time.process_time()
    model = dcbm.train(f"rows-{rows}", epochs=epochs, workspace=folder / "workspace").model
    trained = time.process_time()
    dcbm.evaluate(model, workspace=folder / "workspace")
    return time.process_time() - start, f"of processor time, of which {trained - start:.0f} s to train"


def with_peak_memory(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_own_process(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak_memory, work, *arguments).result()


def report(title: str, work: Callable[..., tuple[float, str]], cases: dict[int, tuple[Any, ...]]) -> None:
    times = []
    for rows, arguments in cases.items():
        (seconds, remark), gigabytes = in_own_process(work, *arguments)
        times.append(seconds)
        growth = f"{seconds / times[0]:4.1f} times the first"
        print(f"{title:<15} {rows:>9,} rows  {growth}  {gigabytes:.2f} GB  {seconds:6.2f} s {remark}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--concepts", type=int, default=300)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--only", choices=["import", "train", "whole", "copies"])
    given = parser.parse_args()
    Path(given.folder).mkdir(parents=True, exist_ok=True)
    if given.only == "copies":
        for title, spread in (("varied", 1.0), ("alike", 0.2)):
            report(title, time_copies, {rows: (rows, spread) for rows in given.rows})
        return
    if given.only == "whole":
        with tempfile.TemporaryDirectory(dir=given.folder) as folder:
            for rows in given.rows:
                in_own_process(import_features, Path(folder), rows, given.concepts)
            report("train, evaluate", time_whole, {rows: (Path(folder), rows, given.epochs) for rows in given.rows})
        return
    if given.only != "train":
        for rows in given.rows:
            in_own_process(write_inputs, given.folder, rows, given.concepts)
        with tempfile.TemporaryDirectory(dir=given.folder) as workspace:
            for kind in ("csv", "parquet"):
                cases = {rows: (given.folder / f"{rows}.{kind}", workspace, given.concepts) for rows in given.rows}
                report(f"import {kind}", time_import, cases)
    if given.only != "import":
        report("train", time_training, {rows: (rows, given.concepts, given.epochs) for rows in given.rows})


if __name__ == "__main__":
    main()
