"""Takes docs/page.png, the picture of the expert's page. It needs Chromium.

PYTHONPATH=tests python benchmarks/screenshot.py WORKSPACE

The workspace is one that `dcbm demo` has filled, and stays as it is.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from support.browser import chromium, make_worklist, visit
from support.service import local_service

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.store.workspace import open_workspace

PICTURE = Path(__file__).parents[1] / "docs" / "page.png"
IN_THE_LIST = 12


def doubtful_flowers(workspace: Path) -> list[bytes]:
    """The test flowers whose explanation hangs on the concept that the model would ask about."""
    store, model = open_workspace(workspace), dcbm.load("demo", workspace=workspace)
    dataset = load_dataset(store, model.bundle.manifest.dataset)
    images = [read_image(store, dataset.images[row]) for row in dataset.rows_of("test")[:40]]
    answers = dict(zip(images, model.predict_many(images), strict=True))

    def is_doubtful(image: bytes) -> bool:
        answer = answers[image]
        return not answer.explained and answer.hangs_on is not None and answer.hangs_on == answer.suggestion

    return sorted(images, key=is_doubtful, reverse=True)[:IN_THE_LIST]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    with tempfile.TemporaryDirectory() as folder:
        workspace = shutil.copytree(parser.parse_args().workspace, Path(folder, "workspace"))
        flowers = doubtful_flowers(workspace)
        with local_service(workspace, access_log=False) as url, chromium() as browser:  # noqa: SIM117
            with visit(browser, url, width=1360, height=860) as page:
                make_worklist(page, flowers, "Flowers")
                page.locator("#similar img").nth(3).wait_for()
                page.wait_for_timeout(1000)  # for the pictures to arrive
                page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
