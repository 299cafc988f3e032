"""The files for real clusters, through Ray's own validators. Nothing here reaches a cloud or Kubernetes."""

import re
import shlex
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
import yaml

from dcbm.cli.main import app

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


def kuberay_clusters():
    return [
        read("cluster/kuberay/cluster.yaml")["spec"],
        read("cluster/kuberay/service.yaml")["spec"]["rayClusterConfig"],
    ]


def assert_cpu_head_and_growing_gpu_workers(config):
    types = dict(config["available_node_types"])
    head = types.pop(config["head_node_type"])["resources"]
    assert (head["CPU"], head.get("GPU", 0)) == (0, 0)
    assert types
    assert all(kind["resources"]["GPU"] and kind["min_workers"] < kind["max_workers"] for kind in types.values())


def test_the_launcher_accepts_ray_cluster_yaml_and_nothing_is_open_to_the_world():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read("ray_cluster.yaml"))
    validate_config(config)
    assert_cpu_head_and_growing_gpu_workers(config)
    assert (config["auth_mode"], config["provider"]["use_internal_ips"]) == ("token", True)
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values())
    assert "0.0.0.0" not in str(config)
    assert "pip install" not in str(config)


@pytest.mark.parametrize("spec", kuberay_clusters(), ids=["sweeps", "service"])
def test_the_autoscaler_accepts_each_kuberay_cluster(spec):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "dcbm", "namespace": "test"}, "spec": spec})
    assert_cpu_head_and_growing_gpu_workers(config)
    assert spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    guarded = read("cluster/kuberay/network-policy.yaml")["spec"]["podSelector"]["matchLabels"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        assert group["template"]["metadata"]["labels"].items() >= guarded.items()


def test_serve_accepts_the_service():
    from ray.serve.schema import ServeDeploySchema

    from dcbm.serve.settings import ServiceSettings

    config = ServeDeploySchema.model_validate(
        yaml.safe_load(read("cluster/kuberay/service.yaml")["spec"]["serveConfigV2"])
    )
    (application,) = config.applications
    module, _, builder = application.import_path.partition(":")
    assert callable(getattr(import_module(module), builder))
    assert (
        ServiceSettings(**application.args).max_replicas == kuberay_clusters()[1]["workerGroupSpecs"][0]["maxReplicas"]
    )


def test_the_job_is_a_valid_command_for_the_cluster():
    job = read("cluster/kuberay/sweep-job.yaml")["spec"]
    assert job["clusterSelector"] == {"ray.io/cluster": read("cluster/kuberay/cluster.yaml")["metadata"]["name"]}
    program, command, *arguments = shlex.split(job["entrypoint"])
    parsed = typer.main.get_command(app).commands[command].make_context(command, arguments)
    assert (program, command, parsed.params["promote"]) == ("dcbm", "sweep", True)


def test_the_image_copies_files_that_exist_and_are_not_ignored():
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "cluster/Dockerfile").read_text(), re.MULTILINE)
    sources = {source for line in copies for source in line.split()}
    assert sources == set(re.findall(r"^!(.+)$", (ROOT / "cluster/Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)
