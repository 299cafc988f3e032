"""A signal's exception can land between any two steps of the thread that waits."""

import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from dcbm.api.serve import Service


@pytest.mark.parametrize("step", range(1, 16))
def test_a_service_stops_wherever_its_wait_was_interrupted(store, step):
    service, steps = Service("http://127.0.0.1", None, store, ExitStack()), []

    def interrupt(*_):
        steps.append(1)
        if len(steps) == step:
            raise KeyboardInterrupt
        return interrupt

    with suppress(KeyboardInterrupt):
        sys.settrace(interrupt)
        service.wait(0.01)
        sys.settrace(None)  # an exception has done so already
    (stopping := threading.Thread(target=service.stop, daemon=True)).start()
    stopping.join(10)
    assert not stopping.is_alive()
    service.wait()
