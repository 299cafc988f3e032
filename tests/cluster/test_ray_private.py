"""A Ray that has dropped one of the private names that we use fails here, by name, and not in a user's sweep."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import dcbm
from dcbm.cluster import ray_private

SOURCE = Path(ray_private.__file__)


def ray_names(file):
    """The dotted names in Ray that the file imports, patches or spells out."""
    for node in ast.walk(ast.parse(file.read_text())):
        names = []
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Constant):
            names = [str(node.value)]
        yield from (name for name in names if re.fullmatch(r"(ray|serve|tune)(\.\w+)+", name))


@pytest.mark.parametrize("name", sorted(set(ray_names(SOURCE))))
def test_each_name_that_is_imported_or_patched_exists(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        ("ray.init", '"_temp_dir"'),
        ("ray._private.worker.connect", "worker.gcs_client ="),
        ("ray._private.ray_constants", f'"{ray_private.WORKER_HOOK_VARIABLE}"'),
        ("ray.serve._private.haproxy_templates", ray_private.ROUTING_MARK),
        ("ray.serve._private.client.ServeControllerClient", "def http_config("),
        ("ray.tune.execution.tune_controller.TrialRunnerWrapper", "self._tune_controller ="),
        ("ray.tune.experiment.trial.Trial", "self.temporary_state.ray_actor"),
        ("ray.tune.execution.tune_controller.TuneController", "self._actor_manager.cleanup()"),
    ],
)
def test_each_name_that_only_a_running_ray_has_is_in_its_source(owner, text):
    assert text in inspect.getsource(pkgutil.resolve_name(owner))


def test_the_values_that_we_copy_or_replace_are_as_we_expect():
    assert pkgutil.resolve_name("ray._common.constants.HEAD_NODE_RESOURCE_NAME") == ray_private.HEAD_NODE
    start = pkgutil.resolve_name("ray._private.authentication.http_token_authentication.start_metrics_wsgi_server")
    assert start.__defaults__ == ("0.0.0.0", False)


def test_no_other_file_uses_a_private_name():
    files = Path(dcbm.__file__).parent.rglob("*.py")
    assert {file for file in files if any("._" in name for name in ray_names(file))} == {SOURCE}
