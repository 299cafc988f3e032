"""`dcbm run`: from a table and its images to a running service."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import httpx

from dcbm.answers import Prediction, Rectification
from dcbm.api.evaluate import evaluate
from dcbm.api.import_dataset import ImportResult, import_dataset
from dcbm.api.models import Production, promote
from dcbm.api.serve import Service, check_address, start_service
from dcbm.api.sweep import SweepOutcome, sweep
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.images import read_image
from dcbm.data.importing.frames import Tables
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import rows_for
from dcbm.store.workspace import Workspace, open_workspace
from dcbm.training.settings import check_setting_names

_DEFAULT_PORT = 8000
_IMPORT_OPTIONS, _SWEEP_OPTIONS = (inspect.signature(step).parameters.keys() for step in (import_dataset, sweep))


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


def run(
    tables: Tables,
    *,
    name: str,
    exit: bool = False,
    force: bool = False,
    host: str = "127.0.0.1",
    port: int | None = None,
    token: str | None = None,
    allow_unauthenticated: bool = False,
    address: str | None = None,
    on_step: Callable[[Step], object] = lambda step: None,
    workspace: Workspace = None,
    **options: Any,
) -> RunResult:
    """Import, sweep, evaluate, promote and serve. The same call again skips what is done.

    `options` are those of `import_dataset` and of `sweep`. With `exit`, each route is called once and the service is
    stopped. `port` is 8000, or with `exit` any free one. `on_step` is given each step's result as it comes.
    """
    importing = {key: value for key, value in options.items() if key in _IMPORT_OPTIONS and key != "dry_run"}
    sweeping = {key: value for key, value in options.items() if key not in importing}
    check_setting_names(sweeping.keys() - _SWEEP_OPTIONS)
    port = port if port is not None else 0 if exit else _DEFAULT_PORT
    check_address(host, port, token=token, allow_unauthenticated=allow_unauthenticated)

    on_step(imported := import_dataset(tables, name=name, workspace=workspace, **importing))
    on_step(swept := sweep(str(imported.dataset), name=name, address=address, workspace=workspace, **sweeping))
    evaluation = None
    if imported.splits["test"]:
        on_step(evaluation := evaluate(swept.model, workspace=workspace))
    on_step(promote(swept.model, force=force, workspace=workspace))
    service = start_service(
        name,
        host=host,
        port=port,
        token=token,
        allow_unauthenticated=allow_unauthenticated,
        address=address,
        workspace=workspace,
    )
    result = RunResult(swept.model, imported, swept.model_copy(update={"promoted": True}), evaluation, service)
    if not exit:
        return result
    with result:
        return replace(result, tour=_tour(service, swept.model, workspace))


def _tour(service: Service, model: str, workspace: Workspace) -> Tour:
    """Plays the expert on the validation image whose concepts the model reads worst."""
    store = open_workspace(workspace)
    bundle = load_bundle(store, model)
    dataset = load_dataset(store, bundle.manifest.dataset).with_concepts(bundle.manifest.concepts)
    rows = rows_for(store, bundle.manifest, dataset, dataset.rows_of("val"))
    answer = bundle.model.predict(rows.features)
    misread, mislabelled = (answer.verdicts == 1 - rows.concepts).sum(1), answer.labels != rows.labels
    row = dataset.rows_of("val")[int((misread * (1 + mislabelled * len(dataset.concepts))).argmax())]
    label = dataset.classes[dataset.labels[row]]

    client = service.client(bundle.name)
    prediction = client.predict(read_image(store, dataset.images[row]))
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
