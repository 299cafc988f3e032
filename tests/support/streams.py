"""Simulated streams of images for the test of a shift: `cd tests && python -m support.streams`."""

from dataclasses import dataclass, replace

import numpy as np

from dcbm.sequential.shift import ROUND, Home, ShiftTest, home_of

USUAL = (0.1, 0.3, 0.6)
VANISHED, TRIPLED = (0.0, 1 / 3, 2 / 3), (0.3, 0.7 / 3, 1.4 / 3)


@dataclass(frozen=True)
class Site:
    """A patient's images share their label, and most of their distance."""

    shares: tuple = USUAL
    per_patient: float = 3.0  # on average; some have many more
    further: float = 0.0  # in standard deviations

    def images(self, random, count):
        sizes = random.geometric(1 / self.per_patient, int(count / self.per_patient * 1.1) + 200)
        patients = np.repeat(np.arange(len(sizes)), sizes)[:count]
        labels = random.choice(len(self.shares), len(sizes), p=self.shares)
        distances = 0.9 * random.normal(size=len(sizes))[patients] + 0.44 * random.normal(size=count) + self.further
        return labels[patients].astype(np.int16), distances.astype(np.float32), patients


def first_alarms(home_site, parts, streams, held_out=3000, seed=0):
    """By kind, [streams]: the images until the first alarm, or infinity. `parts` are sites, each with its images.

    Each stream has a model of its own, with its own held-out images.
    """
    random, classes = np.random.default_rng(seed), len(home_site.shares)
    rates, homes = [], []
    for _ in range(streams):
        labels, distances, patients = home_site.images(random, held_out)
        rates.append(np.bincount(labels, minlength=classes) / held_out)
        homes.append(home_of(labels, distances, patients, classes))
    # To be played side by side they share their marks, so each stream's distances are counted in its own.
    levels, far_rates = len(homes[0].far_rates), np.array([home.far_rates for home in homes])
    cases, per_case = np.array([[home.cases] for home in homes]), np.mean([home.images_per_case for home in homes])
    test = ShiftTest(rates, Home(cases, per_case, [list(np.arange(levels) + 0.5)] * classes, far_rates))
    found, done = {kind: np.full(streams, np.inf) for kind in test.games}, 0
    for site, count in parts:
        labels, distances = np.zeros((2, streams, count), np.int16)
        for stream, home in enumerate(homes):
            labels[stream], own, _ = site.images(random, count)
            distances[stream] = (own[:, None] > np.array(home.marks)[labels[stream]]).sum(1)
        for start in range(0, count, ROUND):
            played, done = (labels[:, start : start + ROUND], distances[:, start : start + ROUND]), done + ROUND
            test.observe(*played)
            test.play(*played)
            for kind, game in test.games.items():
                found[kind][game.shifted] = np.minimum(found[kind][game.shifted], done)
    return found


def main():
    for per_patient, held_out in ((1, 200), (3, 300), (3, 3000), (5, 3000), (10, 3000)):
        site = Site(per_patient=per_patient)
        alarms = np.minimum(*first_alarms(site, [(site, 100_000)], 500, held_out).values())
        print(f"{per_patient} a patient, {held_out} held out: {np.isfinite(alarms).sum()} of 500 raise a false alarm")
    for per_patient in (1, 3, 5):
        for title, shares in (("vanishes", VANISHED), ("triples", TRIPLED)):
            for quiet in (0, 20_000):
                site = Site(per_patient=per_patient)
                parts = [(site, quiet), (replace(site, shares=shares), 3000)]
                delays = first_alarms(site, parts, 100)["mix"] - quiet
                median, soon = np.median(delays), np.mean((delays > 0) & (delays <= 1000))
                print(f"{per_patient} a patient, {title} after {quiet}: median {median:.0f}, {soon:.0%} within 1,000")


if __name__ == "__main__":
    main()
