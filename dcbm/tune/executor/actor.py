"""The actor that Ray Tune starts in each slot, and reuses from trial to trial."""

from typing import Any

import ray
import torch
from ray import tune

from dcbm.cluster import Resources
from dcbm.cluster.environment import exit_quietly
from dcbm.cluster.storage import SHARING_ADVICE
from dcbm.errors import DCBMError
from dcbm.method.devices import best_device
from dcbm.tune.worker import DeviceData, JobRunner


class TrialActor(tune.Trainable):
    """Its checkpoints go to the workspace and not through Tune, so they outlive the driver too."""

    def setup(self, config: dict[str, Any], shared_data: dict[str, Any], need: Resources) -> None:  # type: ignore[override]
        exit_quietly()
        torch.set_num_threads(max(1, int(need.cpus)))
        self._device = best_device() if need.gpus else torch.device("cpu")
        self._shared_data = shared_data
        self._loaded: tuple[str, DeviceData] | None = None
        self._training: JobRunner | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._training = None
        if self._device.type == "cuda":
            torch.cuda.empty_cache()  # other trials share this GPU
        return True

    def step(self) -> dict[str, Any]:
        try:
            self._training = self._training or JobRunner(self._data(self.config["sweep_data"]), self.config["job"])
            return {"outcome": self._training.step()}
        except DCBMError as error:
            return {"outcome": error}

    def _data(self, sweep_data: str) -> DeviceData:
        if self._loaded is None or self._loaded[0] != sweep_data:
            data = DeviceData(ray.get(self._shared_data[sweep_data]), self._device)
            store = data.sweep_data.task.store
            if not store.children("sweeps"):  # a node that joined after the first check
                node = ray.util.get_node_ip_address()
                raise DCBMError(f"The node {node} cannot see the workspace {store.uri}. {SHARING_ADVICE}")
            self._loaded = sweep_data, data
        return self._loaded[1]
