"""One fine-tuning on several workers, through Ray Train. Its checkpoints are in the workspace."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dcbm.cluster.capacity import Resources, Watch, cluster_has_gpu, cpus_per_gpu, has_autoscaler, require, slots
from dcbm.cluster.parallel import parallel_map
from dcbm.common.progress import progress
from dcbm.errors import DCBMError, StoreError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import keeps_to_cpu, use_reserved
from dcbm.method.core.trainer import DivergedError
from dcbm.models.bundles import save_bundle
from dcbm.store.records import record_numbers
from dcbm.training.checkpoints import Checkpoints, Rung
from dcbm.training.fit import train_to_end
from dcbm.training.tasks import Task

logger = logging.getLogger(__name__)

_RETRIES = 3


def worker_resources(workers: int) -> Resources:
    """What each takes. Raises unless the cluster can hold them all at once."""
    need = Resources(cpus_per_gpu(), 1) if cluster_has_gpu() else Resources()
    require(need, "Each worker")
    if slots(need) < workers and not has_autoscaler():
        raise DCBMError(f"The cluster has room for {slots(need)} workers of {need}, not {workers}. Ask for fewer.")
    return need


def fine_tune(
    name: str, task: Task, config: TrainConfig, workers: int, on_epoch: Callable[[Rung], None] | None = None
) -> str:
    """Inside a `ray_session`. Stores the model, and gives NAME@N."""
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    need = worker_resources(workers)
    Watch(need)
    logger.info("Fine-tuning on %d workers, each with %s.", workers, need)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    job = {"name": name, "task": ray.put(task), "config": config, "need": need, "scores": on_epoch is not None}
    with tempfile.TemporaryDirectory() as unused, _following(task, config):
        trainer = TorchTrainer(
            _work,  # type: ignore[arg-type]
            train_loop_config=job,
            torch_config=TorchConfig(backend="nccl" if need.gpus and _computes_on_gpus(need) else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=bool(need.gpus), resources_per_worker=need.as_bundle()
            ),
            run_config=RunConfig(storage_path=unused, failure_config=FailureConfig(max_failures=_RETRIES)),
        )
        try:
            outcome = trainer.fit().return_value  # type: ignore[attr-defined]
        except TrainingFailedError as error:
            raise DCBMError(
                f"The workers failed {_RETRIES + 1} times: {str(error).strip().splitlines()[-1][:500]}\n"
                "The same command goes on from the last epoch."
            ) from error
    if isinstance(outcome, DCBMError):
        raise outcome
    assert outcome is not None
    reference, history = outcome
    if on_epoch:
        for rung in history:
            on_epoch(rung)
    return reference


def _computes_on_gpus(need: Resources) -> bool:
    """A node may be told to keep to its CPU, which only a worker there can say."""
    return not any(parallel_map(lambda _: keeps_to_cpu(), [None], cpus=need.cpus, gpus=need.gpus))


def _work(job: dict[str, Any]) -> tuple[str, list[Rung]] | DCBMError | None:
    import ray
    import torch

    task, config, history = ray.get(job["task"]), job["config"], list[Rung]()
    torch.set_num_threads(max(1, int(job["need"].cpus)))
    use_reserved(job["need"].gpus)
    try:
        run = train_to_end(task, config, history.append if job["scores"] else None, shared=True)
    except DivergedError as error:  # every worker sees the same loss, and trying again would not help
        return error
    if torch.distributed.get_rank():
        return None
    reference = save_bundle(job["name"], task, config, run.finish()).reference
    Checkpoints.of_training(task, config).delete()
    return reference, history


@contextmanager
def _following(task: Task, config: TrainConfig) -> Iterator[None]:
    """A progress bar, from the checkpoints that the first worker stores."""
    checkpoints, ended = Checkpoints.of_training(task, config), threading.Event()

    def follow() -> None:
        with progress("Training", total=config.epochs, unit="epoch") as bar:
            while not ended.wait(2):
                with suppress(StoreError):
                    bar.update(max([bar.n, *record_numbers(task.store, checkpoints.folder)]) - bar.n)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
