"""Sweeps on clusters of real Ray processes with pretend GPUs. Run only through `run_on_loopback_only`.

Each story writes what it saw to FOLDER/seen.json, for tests/tune/test_clusters.py to judge.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import ray
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.cluster_utils import Cluster
from support.s3 import BUCKET, s3_environment, seaweed
from support.sweeps import small_sweep
from support.tiny import store_dataset
from support.waiting import eventually

import dcbm
from dcbm.cluster import Resources, ray_session, require
from dcbm.cluster.ray_private import patient_start
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import prepare_task
from dcbm.tune.driver import trial_resources
from dcbm.tune.files import load_definition
from dcbm.tune.records import read_sweeps, read_trials

LONG_TRIALS = small_sweep(
    trials=3, early_stopping=False, train={"epochs": 80}, resources={"checkpoint_seconds": 0.3, "concurrent": 3}
)


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except DCBMError as error:
        return str(error)
    return None


def three_nodes(folder, backbone, seen):
    """A head that takes no work and two GPU workers, sharing nothing but a bucket."""
    with seaweed(folder) as endpoint, patient_start():
        os.environ.update(s3_environment(endpoint))
        store = open_workspace(f"s3://{BUCKET}/team")
        store_dataset(store, rows=96)
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        nodes = [cluster.add_node(num_cpus=cpus, num_gpus=1) for cpus in (2, 1)]
        options = {"backbone": backbone, "workspace": store.uri, "address": cluster.address}
        with ray_session(cluster.address), ThreadPoolExecutor(1) as pool:
            seen["share"] = vars(trial_resources(load_definition()))
            seen["whole"] = vars(trial_resources(load_definition(train={"finetune": "all"})))
            seen["too large"] = refusal(dcbm.sweep, "tiny", config={"resources": {"cpus": 3, "gpus": 2}}, **options)

            saboteur = pool.submit(_sabotage, store, cluster, nodes)
            result = dcbm.sweep("tiny", config=LONG_TRIALS, promote=True, **options)
            seen["trainees by node"] = saboteur.result()
            seen["result"] = result.model_dump(mode="json")
            seen["trials"] = [trial.model_dump(mode="json") for trial in read_trials(store, result.sweep)]
            seen["unbroken"] = _unbroken(store, backbone, result)
            seen["released"] = eventually(lambda: ray.available_resources().get("CPU") == 2, seconds=30)

            cluster.add_node(num_cpus=1, env_vars={"AWS_SECRET_ACCESS_KEY": "wrong"})
            seen["no access"] = refusal(dcbm.sweep, "tiny", config=small_sweep(), **options)
            seen["sweeps"] = len(read_sweeps(store))
            seen["doctor"] = list(map(vars, dcbm.doctor(address=cluster.address, workspace=store.uri)))


def _sabotage(store, cluster, nodes):
    """Once all three trials have a checkpoint, kill one node and one worker on the other."""

    def all_saved():
        roots = [f"sweeps/{sweep}/checkpoints" for sweep in store.children("sweeps")]
        runs = [store.children(f"{root}/{run}") for root in roots for run in store.children(root)]
        return time.sleep(0.2) or sum(any(name.endswith(".json") for name in run) for run in runs) == 3

    held = {}

    def all_started():
        """Early workers are held until the last has started, or they would finish its trial too."""
        for position, node in enumerate(nodes):
            for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if child not in held and " ".join(child.cmdline()).strip().endswith("Trainable.train"):
                        child.suspend()
                        held[child] = position
        return len(held) == 3

    try:
        eventually(all_started, every=0.05)
    finally:
        for worker in held:
            worker.resume()
    eventually(all_saved)
    found = [[worker for worker in held if held[worker] == position] for position in range(len(nodes))]
    found[0][0].kill()
    cluster.remove_node(nodes[1], allow_graceful=False)
    return list(map(len, found))


def _unbroken(store, backbone, result):
    trial = next(trial for trial in read_trials(store, result.sweep) if trial.resumed_from)
    config = load_definition(LONG_TRIALS).config(trial.params)
    run = TrainingRun(prepare_task(store, "tiny", backbone, config=config), config)
    run.advance()
    return {"id": trial.id, "label_loss": run.scores()["label_loss"]}


def autoscaled_jobs(folder, backbone, seen):
    """Two sweeps at once, as Ray jobs, on a head whose autoscaler has yet to start its one GPU node."""
    head = FAKE_HEAD_NODE_ID
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    switches = ["launch_multiple", "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"]
    layout = {
        "cluster_name": "pretend",
        "max_workers": 1,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{part}setup_commands": [] for part in ("", "head_", "worker_")},
        "provider": provider | {"head_node_id": head} | dict.fromkeys(switches, True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 2, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
    }
    (folder / "cluster.yaml").write_text(yaml.safe_dump(layout))
    autoscaling = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "RAY_CLOUD_INSTANCE_ID": head,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    start = ["ray", "start", "--head", "--num-cpus=0", "--node-ip-address=127.0.0.1"]
    subprocess.run([*start, f"--autoscaling-config={folder}/cluster.yaml"], env=os.environ | autoscaling, check=True)

    def submit(name, keys):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(keys))
        sweep = ["dcbm", "sweep", "tiny", f"--config={folder}/{name}.yaml", f"--backbone={backbone}", "--promote"]
        job = [
            "ray",
            "job",
            "submit",
            "--address=http://127.0.0.1:8265",
            "--",
            *sweep,
            f"--workspace={folder}/workspace",
        ]
        done = subprocess.run(job, capture_output=True, text=True)
        seen[name] = {"code": done.returncode, "output": done.stdout + done.stderr}

    with ThreadPoolExecutor(2) as pool:
        sweeps = {
            "learns": small_sweep(space={"learning_rate": [5e-3, 1e-2, 1e30]}, train={"epochs": 12}),
            "diverges": small_sweep(space={"learning_rate": [1e30]}),
        }
        list(pool.map(submit, sweeps, sweeps.values()))
    with ray_session("auto"):
        seen["gpus"] = ray.cluster_resources().get("GPU")
        seen["too large"] = refusal(require, Resources(cpus=1, gpus=4), "Each trial")


if __name__ == "__main__":
    story, folder, backbone = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    seen = {}
    os.environ["DCBM_DEVICE"] = "cpu"
    globals()[story](folder, backbone, seen)
    (folder / "seen.json").write_text(json.dumps(seen))
    os._exit(0)  # the cluster ends with its namespace
