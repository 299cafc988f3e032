"""`dcbm run`: from a table and its images to a running service."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import httpx

from dcbm.answers import Prediction, Rectification
from dcbm.api.evaluate import evaluate
from dcbm.api.import_dataset import ImportResult, import_dataset
from dcbm.api.models import Production, promote
from dcbm.api.serve import Service, check_address, start_service
from dcbm.api.sweep import SweepOutcome, sweep
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.images import read_image
from dcbm.data.importing.read.frames import Tables
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import rows_for
from dcbm.options.base import takes_options
from dcbm.options.importing import NewDatasetOptions
from dcbm.options.run import RunOptions
from dcbm.options.serving import DEFAULT_PORT, AccessOptions, ServeOptions
from dcbm.options.training import SweepOptions
from dcbm.store.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class Tour:
    """What each route answered for one validation image."""

    image: str
    true_label: str
    prediction: Prediction
    corrections: dict[str, bool | str]
    intervention: Prediction
    rectification: Rectification
    statuses: dict[str, int]  # of the other routes


@dataclass(frozen=True)
class RunResult:
    """The service runs until `service.stop()`, or the end of a `with` block on this result."""

    model: str
    imported: ImportResult
    sweep: SweepOutcome
    evaluation: Evaluation | None  # on test rows, if there are any
    service: Service
    tour: Tour | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.service.stop()


Step = ImportResult | SweepOutcome | Evaluation | Production


@takes_options
def run(tables: Tables, *, on_step: Callable[[Step], object] = lambda step: None, options: RunOptions) -> RunResult:
    """Import, sweep, evaluate, promote and serve. The same call again skips what is done.

    It takes the options of `import_dataset` and of `sweep`. `on_step` is given each step's result as it comes.
    """
    port = options.port if options.port is not None else 0 if options.exit else DEFAULT_PORT
    check_address(options.host, port, **options.part(AccessOptions))

    on_step(imported := import_dataset(tables, **options.part(NewDatasetOptions)))
    sweeping = options.part(SweepOptions) | options.settings | {"promote": False}  # not before the evaluation
    on_step(swept := sweep(str(imported.dataset), **sweeping))
    evaluation = None
    if imported.splits["test"]:
        on_step(evaluation := evaluate(swept.model, workspace=options.workspace))
    on_step(promote(swept.model, force=options.force, workspace=options.workspace))
    service = start_service(options.name, **options.replace(port=port).part(ServeOptions))
    result = RunResult(swept.model, imported, swept.model_copy(update={"promoted": True}), evaluation, service)
    if not options.exit:
        return result
    with result:
        return replace(result, tour=_tour(service, swept.model, options.workspace))


def _tour(service: Service, model: str, workspace: Workspace) -> Tour:
    """Plays the expert on the familiar validation image whose concepts the model reads worst, out of fold."""
    store = open_workspace(workspace)
    bundle = load_bundle(store, model)
    dataset = load_dataset(store, bundle.manifest.dataset).with_concepts(bundle.manifest.concepts)
    rows = rows_for(store, bundle.manifest, dataset, dataset.rows_of("val"))
    answer = bundle.model.answer(bundle.model.encode_rows(rows))
    misread, mislabelled = (answer.verdicts == 1 - rows.concepts).sum(1), answer.labels != rows.labels
    hardness = misread * (1 + mislabelled * len(dataset.concepts))
    row = dataset.rows_of("val")[
        int(hardness.masked_fill(bundle.model.unfamiliar(rows.features, rows.folds), -1).argmax())
    ]
    label = dataset.classes[dataset.labels[row]]

    client = service.client(bundle.name)
    prediction = client.predict(read_image(store, dataset.images[row]), sample=dataset.images[row])
    corrections = _corrections(dataset, row, prediction)
    intervention, rectification = client.intervene(prediction, corrections), client.rectify(prediction, label)
    headers = {"Authorization": f"Bearer {service.token}"} if service.token else {}
    others = ("/v1/models", f"/v1/models/{bundle.name}", "/healthz", "/readyz", "/metrics", "/docs", "/")
    with httpx.Client(base_url=service.url, headers=headers, timeout=60, trust_env=False) as http:
        statuses = {path: http.get(path).status_code for path in others}
    return Tour(dataset.paths[row], label, prediction, corrections, intervention, rectification, statuses)


def _corrections(dataset: Dataset, row: int, prediction: Prediction) -> dict[str, bool | str]:
    corrections: dict[str, bool | str] = {}
    for answer, truth in zip(prediction.concepts, dataset.concept_values[row], strict=True):
        if answer.present == 1 - truth and answer.group is None:
            corrections[answer.name] = bool(truth)
        elif truth == 1 and not answer.present:
            corrections[str(answer.group)] = str(answer.value)
    return corrections
