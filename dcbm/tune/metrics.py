"""A running sweep's progress, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dcbm.errors import DCBMError
from dcbm.tune.selection import best, complete
from dcbm.tune.sweep import Sweep

_LABELS = ("sweep", "dataset", "backbone")


class _Progress(Collector):
    def __init__(self, sweeps: Sequence[Sweep]) -> None:
        self._sweeps = sweeps

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"dcbm_sweep_{name}", meaning, labels=[*_LABELS, *labels])

        trials, wanted = gauge("trials", "Trials, by state.", "state"), gauge("wanted_trials", "Trials in all.")
        stage = gauge("stage", "1 for the stage that it is in.", "stage")
        seconds = gauge("trial_seconds", "What the trials that have ended took on their workers.")
        leader = gauge("leader_score", "Validation scores of the complete trial that would win now.", "score")
        for sweep in list(self._sweeps):
            own = [sweep.id, sweep.ledger.record.dataset, sweep.ledger.record.backbone]
            ended = list(sweep.ledger.trials.values())
            states = Counter[str](trial.state for trial in ended) + Counter(running=sweep.running)
            for state in ("running", "complete", "pruned", "failed"):
                trials.add_metric([*own, state], states[state])
            wanted.add_metric(own, max(sweep.definition.wanted_trials, len(ended)))
            stage.add_metric([*own, sweep.stage], 1)
            seconds.add_metric(own, sum(trial.seconds for trial in ended))
            if scores := complete(ended):
                for name, score in scores[best(scores, sweep.definition.selection)].items():
                    if score is not None:
                        leader.add_metric([*own, name], score)
        yield from (trials, wanted, stage, seconds, leader)


@contextmanager
def exported(address: str | int | None) -> Iterator[list[Sweep]]:
    """Listens on PORT, which is on loopback, or HOST:PORT. It reports the sweeps that are added to the list."""
    sweeps: list[Sweep] = []
    if address is None:
        yield sweeps
        return
    host, _, port = str(address).rpartition(":")
    registry = CollectorRegistry()
    registry.register(_Progress(sweeps))
    try:
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError("that is no port")
        server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except (OSError, ValueError) as error:
        raise DCBMError(f"Cannot serve metrics on {address}: {error}. Give a free PORT, or HOST:PORT.") from None
    try:
        yield sweeps
    finally:
        server.shutdown()
        server.server_close()
