"""What is refused before Ray starts, and how replicas are sized."""

import inspect
import socket

import pytest
from support.command import dcbm_command
from support.service import copy_of, damage, weights_file

import dcbm
from dcbm.api import serve as serving
from dcbm.cli.serve import serve
from dcbm.cluster import capacity
from dcbm.cluster.capacity import Resources
from dcbm.errors import DCBMError
from dcbm.options.serving import ServiceSettings, read_settings
from dcbm.serve import replica_size as sizing
from dcbm.serve.network import check_exposure


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.delenv("DCBM_TOKEN", raising=False)
    monkeypatch.setattr(serving, "ray_session", lambda _: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [
        (["tinny"], {}, "Did you mean 'tiny'"),
        (["other"], {}, "dcbm promote other@2"),
        (["tiny@2"], {}, "follows production"),
        ([], {"host": "0.0.0.0"}, "DCBM_TOKEN"),
        ([], {"token": ""}, "token"),
        ([], {"token": "two words"}, "without spaces"),
        ([], {"port": 70000}, "65535"),
        ([], {"max_replica": 2}, "Did you mean 'max_replicas'"),
        ([], {"min_replicas": 3, "max_replicas": 2}, "below min_replicas"),
        ([], {"max_body_mb": 0}, "max_body_mb"),
    ],
)
def test_a_mistake_is_reported_at_once(released, names, options, words):
    with pytest.raises(DCBMError, match=words):
        dcbm.start_service(names, workspace=released.path, **{"port": 0} | options)


def test_every_setting_is_an_option_of_the_command_and_reaches_the_service(released, monkeypatch):
    def stop(_host, settings):
        reached.append(settings)
        raise DCBMError("Far enough.")

    numbers = ["min_replicas", "max_replicas", "cpus", "threads", "target_requests", "upscale_delay_s"]
    numbers += ["downscale_delay_s", "max_batch_size", "max_queued_images", "max_body_mb"]
    typed = dict.fromkeys(numbers, 3) | {"gpus": 0.5, "user_header": "X-User", "token": "secret"}
    typed["workspace"] = released.store.uri
    implied, reached = {"models": ["tiny"], "allow_unauthenticated": True, "access_log": False}, []
    assert {*typed, *implied} == set(ServiceSettings.model_fields)
    assert inspect.signature(serve).parameters.keys() - {*typed, *implied} == {
        "names",
        "host",
        "port",
        "address",
        "as_json",
    }
    monkeypatch.setattr(serving, "check_exposure", stop)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in typed.items()]
    dcbm_command("serve", "tiny", "--allow-unauthenticated", "--no-access-log", *options)
    assert reached == [ServiceSettings(**typed, **implied)]


def test_a_busy_port(released):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(DCBMError, match="is in use"):
            dcbm.start_service(port=port, workspace=released.path)
        with pytest.raises(DCBMError, match="is in use"):
            serving.check_address("localhost", port)


def test_nothing_to_serve(released, tmp_path):
    with pytest.raises(DCBMError, match="No model is in production"):
        dcbm.start_service(port=0, workspace=tmp_path / "empty")
    path = copy_of(released, tmp_path)
    damage(weights_file(path, "tiny", 1))
    with pytest.raises(DCBMError, match="damaged"):
        dcbm.start_service(port=0, workspace=path)


def test_a_token_or_a_waiver_opens_other_hosts(monkeypatch):
    check_exposure("::1", read_settings({}))
    check_exposure("0.0.0.0", read_settings({"allow_unauthenticated": True}))
    with pytest.raises(DCBMError, match="needs a token"):
        check_exposure("::", read_settings({}))
    monkeypatch.setenv("DCBM_TOKEN", "secret")
    check_exposure("0.0.0.0", settings := read_settings({}))
    assert "secret" not in repr(settings)


@pytest.fixture
def cluster(monkeypatch):
    nodes = {}
    for module in (capacity, sizing):
        monkeypatch.setattr(module, "running_nodes", lambda: nodes)
        monkeypatch.setattr(module, "has_autoscaler", lambda: False)
    return lambda *sizes: nodes.update({index: Resources(*size) for index, size in enumerate(sizes)})


@pytest.mark.parametrize(
    ("nodes", "given", "cpus_gpus_threads_replicas"),
    [
        ([(1, 0)], {}, (0, 0, 1, 1)),
        ([(2, 0)], {}, (1, 0, 2, 1)),
        ([(2, 0)], {"min_replicas": 2}, (0.5, 0, 1, 2)),
        ([(2, 0)], {"max_replicas": 2}, (0.5, 0, 2, 2)),
        ([(2, 0)], {"cpus": 0.5}, (0.5, 0, 1, 4)),
        ([(16, 0)], {}, (3.75, 0, 4, 4)),
        ([(64, 0)], {}, (4, 0, 4, 8)),
        ([(0, 0), (8, 1), (8, 1)], {}, (4, 1, 4, 2)),
        ([(8, 1)], {"gpus": 0.5}, (3.5, 0.5, 4, 2)),
        ([(8, 1)], {"gpus": 0}, (3.5, 0, 4, 2)),
    ],
)
def test_replicas_are_sized_to_the_cluster(cluster, nodes, given, cpus_gpus_threads_replicas):
    cluster(*nodes)
    settings = sizing.sized(ServiceSettings(**given))
    assert (settings.cpus, settings.gpus, settings.threads, settings.max_replicas) == cpus_gpus_threads_replicas


@pytest.mark.parametrize("given", [{"gpus": 1}, {"cpus": 3}, {"cpus": 1, "min_replicas": 3}])
def test_replicas_that_cannot_fit_are_refused(cluster, given):
    cluster((2, 0))
    with pytest.raises(DCBMError, match="cluster"):
        sizing.sized(ServiceSettings(**given))
