import itertools
import os
import time

import pytest

from dcbm.cluster import Resources, capacity, cluster_has_gpu, parallel_map
from dcbm.cluster.storage import check_shared
from dcbm.errors import DCBMError, NotFoundError
from dcbm.store.folder import FolderStore

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]


def test_results_keep_their_order_and_items_are_read_lazily():
    def square(number):
        time.sleep(0.2 if number == 0 else 0)
        return number**2

    assert list(itertools.islice(parallel_map(square, itertools.count()), 20)) == [n**2 for n in range(20)]
    assert list(parallel_map(square, [])) == []


def test_the_function_is_unpickled_once_per_worker():
    calls = []

    def count(_):
        calls.append(None)
        return os.getpid(), len(calls)

    assert len(set(parallel_map(count, range(12)))) == 12


@pytest.mark.parametrize("error", [NotFoundError("no such image"), KeyError("bug")])
def test_an_exception_arrives_as_it_was_raised(error):
    def fail(_):
        raise error

    with pytest.raises(type(error)) as raised:
        list(parallel_map(fail, [1]))
    assert (type(raised.value), raised.value.args) == (type(error), error.args)


def test_an_item_whose_worker_dies_is_tried_again(tmp_path):
    def die_once(item):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return item

    assert list(parallel_map(die_once, [7])) == [7]


def test_an_interruption_right_after_sending_items_does_not_abort_the_process():
    def interrupted(after):
        yield from range(after)
        raise KeyboardInterrupt

    for attempt in range(300):
        with pytest.raises(KeyboardInterrupt):
            list(parallel_map(abs, interrupted(1 + attempt % 12)))
    assert list(parallel_map(abs, [-7])) == [7]


def test_more_than_any_node_has_is_an_error():
    with pytest.raises(DCBMError, match="needs 3 CPU and 0 GPU, and the cluster neither has nor can start"):
        list(parallel_map(abs, [1], cpus=3))


def test_a_gpu_is_found_only_where_there_is_one():
    import torch

    assert cluster_has_gpu() == torch.cuda.is_available()


def test_waiting_for_nodes_that_are_gone_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(capacity, "_MINUTES_WITHOUT_NODES", 0)
    assert capacity.Watch(Resources(cpus=1)).slots() == 2
    with pytest.raises(DCBMError, match="no node with 3 CPU"):
        capacity.Watch(Resources(cpus=3)).slots()


def test_a_share_of_a_gpu_cannot_span_two():
    node = Resources(cpus=16, gpus=2)
    assert [node.fitting(Resources(1, gpus)) for gpus in (0, 0.1, 0.25, 0.6, 1, 2, 4)] == [16, 16, 8, 2, 2, 1, 0]


def test_a_folder_that_workers_cannot_see_is_reported(tmp_path):
    class LocalDisk(FolderStore):
        def __reduce__(self):
            return FolderStore, (tmp_path / "the worker's own disk",)

    check_shared(FolderStore(tmp_path / "shared"))
    with pytest.raises(DCBMError, match=r"The node 127\.0\.0\.1 cannot see the workspace"):
        check_shared(LocalDisk(tmp_path / "shared"))
    assert not list((tmp_path / "shared").iterdir())
