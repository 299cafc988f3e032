"""The actor that Ray Tune starts in each slot, and reuses from trial to trial."""

from typing import Any

import ray
import torch
from ray import tune

from dcbm.cluster import Resources
from dcbm.cluster.environment import exit_quietly
from dcbm.cluster.storage import SHARING_ADVICE
from dcbm.errors import DCBMError
from dcbm.method.core.devices import use_reserved
from dcbm.tune.worker import DeviceData, JobRunner, step_together


class TrialActor(tune.Trainable):
    """A trial of Tune's is one or more of our jobs.

    Their checkpoints go to the workspace and not through Tune, so they outlive the driver too.
    """

    def setup(self, config: dict[str, Any], shared_data: dict[str, Any], need: Resources) -> None:  # type: ignore[override]
        exit_quietly()
        torch.set_num_threads(max(1, int(need.cpus)))
        self._need = need
        self._shared_data = shared_data
        self._loaded: tuple[str, DeviceData] | None = None
        self._runners: dict[int, JobRunner] | None = None  # by their place among the trial's jobs

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._runners = None
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # other trials share this GPU
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self._runners is None:
                data = self._data(self.config["sweep_data"])
                self._runners = {place: JobRunner(data, job) for place, job in enumerate(self.config["jobs"])}
            reports = step_together(list(self._runners.values()))
        except DCBMError as error:
            return {"outcome": error}
        # No dict, which Tune would flatten.
        return {"outcome": [(place, reports[runner]) for place, runner in self._runners.items() if runner in reports]}

    def keep_only(self, places: list[int]) -> None:
        self._runners = {place: runner for place, runner in (self._runners or {}).items() if place in places}

    def _data(self, sweep_data: str) -> DeviceData:
        if self._loaded is None or self._loaded[0] != sweep_data:
            data = DeviceData(ray.get(self._shared_data[sweep_data]), use_reserved(self._need.gpus))
            store = data.sweep_data.task.store
            if not store.children("sweeps"):  # a node that joined after the first check
                node = ray.util.get_node_ip_address()
                raise DCBMError(f"The node {node} cannot see the workspace {store.uri}. {SHARING_ADVICE}")
            self._loaded = sweep_data, data
        return self._loaded[1]
