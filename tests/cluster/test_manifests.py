"""The files for real clusters, through Ray's own validators. Nothing here reaches a cloud or Kubernetes."""

import json
import re
import shlex
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import kubernetes_validate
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

    from dcbm.options.serving import ServiceSettings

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


def image_environment():
    (block,) = re.findall(r"^ENV (.*)", (ROOT / "cluster/Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    return block.split()


def test_the_launcher_mounts_its_token_where_the_images_user_looks_for_it():
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    config, commands = read("ray_cluster.yaml"), []

    def over_ssh(command, **_):
        commands.append(command)
        return json.dumps(image_environment()).encode() if ".Config.Env" in command else b"false"

    runner = DockerCommandRunner.__new__(DockerCommandRunner)
    ssh = SimpleNamespace(run=over_ssh, ssh_user="ubuntu", cluster_name="dcbm")
    docker = config["docker"] | {"disable_shm_size_detection": True, "disable_automatic_runtime_detection": True}
    vars(runner).update(ssh_command_runner=ssh, docker_config=docker, container_name="dcbm", docker_cmd="docker")
    runner.initialized, runner.home_dir = False, None
    runner.run_init(as_head=True, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    (start,) = (command for command in commands if command.startswith("docker run"))
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    user = re.search(r"useradd --create-home --uid 1000 (\w+)", dockerfile)[1]
    assert f":/home/{user}/.ray/auth_token " in start
    assert "RUN mkdir .ray" in dockerfile.partition("USER 1000")[2]


def test_the_image_and_the_machines_can_run_torch_on_a_gpu():
    assert any("/usr/local/nvidia/lib64" in entry for entry in image_environment() if entry.startswith("LD_LIBRARY"))
    assert re.search(r"apt-get install .*\bgcc\b", (ROOT / "cluster/Dockerfile").read_text())
    assert all(kind["node_config"]["ImageId"] for kind in read("ray_cluster.yaml")["available_node_types"].values())


@pytest.mark.parametrize("spec", kuberay_clusters(), ids=["sweeps", "service"])
def test_a_head_sees_no_gpu_and_no_pod_overrides_a_label_that_kuberay_selects_on(spec):
    head = spec["headGroupSpec"]
    assert head["rayStartParams"]["num-gpus"] == "0"
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in head["template"]["spec"]["containers"][0]["env"]
    for group in (head, *spec["workerGroupSpecs"]):
        labels = group["template"]["metadata"]["labels"]
        assert not [key for key in labels if re.fullmatch(r"ray\.io/.*|app\.kubernetes\.io/(name|created-by)", key)]


def test_kubernetes_own_schemas_accept_every_pod_and_the_network_policy():
    groups = [group for spec in kuberay_clusters() for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    templates = [
        read("cluster/kuberay/sweep-job.yaml")["spec"]["submitterPodTemplate"],
        *(g["template"] for g in groups),
    ]
    pods = [{"apiVersion": "v1", "kind": "Pod", **template} for template in templates]
    for manifest in [*pods, read("cluster/kuberay/network-policy.yaml")]:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pods[0] | {"spec": pods[0]["spec"] | {"restart": "Never"}}, "1.33", strict=True)
