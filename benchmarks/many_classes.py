"""The most memory that training, evaluating and predicting take with many classes and concepts.

PYTHONPATH=tests python benchmarks/many_classes.py [--classes 1000] [--concepts 1000] [--rows-a-class 6]

The pictures are generated, and the backbone is the tests' tiny one.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from support.tiny import write_backbone

from dcbm.cli.common import print_table


def write_table(folder: Path, classes: int, concepts: int, rows_a_class: int) -> None:
    random = np.random.default_rng(0)
    with (folder / "table.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", "split", *(f"concept {number}" for number in range(concepts))])
        for label in range(classes):
            look, pattern = random.integers(30, 226, (4, 4, 3)), random.random(concepts) < 0.3
            for row in range(rows_a_class):
                name, values = f"{label}-{row}.png", pattern ^ (random.random(concepts) < 0.02)
                Image.fromarray((look + random.integers(-30, 30, look.shape)).astype(np.uint8)).save(folder / name)
                table.writerow([name, f"class {label}", {0: "test", 1: "val"}.get(row, "train"), *values.astype(int)])


def measure(folder: Path, command: str) -> tuple[str, float, float]:
    process = subprocess.Popen([sys.executable, "-m", "dcbm", *command.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"dcbm {command} failed.")
    return command, usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--concepts", type=int, default=1000)
    parser.add_argument("--rows-a-class", type=int, default=6)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder, given.classes, given.concepts, given.rows_a_class)
        write_backbone(folder / "backbone")
        commands = (
            "import table.csv --name many",
            "train many --backbone backbone",
            "evaluate many@1",
            "predict many@1 0-0.png",
        )
        print_table(["dcbm", "Peak GB", "Processor seconds"], [measure(folder, command) for command in commands])


if __name__ == "__main__":
    main()
