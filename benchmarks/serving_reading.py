"""What the chosen reading of the backbone costs a lone served image, beside the backbone's usual output.

    python benchmarks/serving_reading.py WORKSPACE DATASET [--images 100]

It trains and promotes two models in the workspace, `chosen` and `usual`. One replica serves both, and they take turns.
"""

import argparse
import time
from statistics import median

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.store.workspace import open_workspace

MODELS = {"chosen": {}, "usual": {"reading": "output"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--images", type=int, default=100)
    given = parser.parse_args()
    store, where = open_workspace(given.workspace), {"workspace": given.workspace}
    for name, settings in MODELS.items():
        trained = dcbm.train(given.dataset, name=name, epochs=1, **settings, **where)
        dcbm.promote(trained.model, force=True, **where)
        print(f"{name}: {dcbm.load(name, **where).bundle.manifest.backbone.width:,} features")

    seconds: dict[str, list[float]] = {name: [] for name in MODELS}
    with dcbm.start_service(*MODELS, port=0, max_replicas=1, **where) as service, service.client() as client:
        for checksum in load_dataset(store, given.dataset).images[: given.images]:
            image = read_image(store, checksum)
            for name, own in seconds.items():
                began = time.perf_counter()
                client.predict(image, model=name)
                own.append(time.perf_counter() - began)
    chosen, usual = (1000 * median(own) for own in seconds.values())
    print(f"A lone image takes {chosen:.0f} ms, against {usual:.0f} ms: {chosen / usual:.2f} times as long.")


if __name__ == "__main__":
    main()
