from dataclasses import replace

import numpy as np
import pytest
from support.streams import TRIPLED, VANISHED, Site, first_alarms

from dcbm.sequential import shift


@pytest.mark.parametrize(("per_patient", "held_out"), [(1, 60), (3, 3000), (6, 600)])
def test_an_unchanged_stream_is_quiet_with_few_held_out_images_or_many_of_one_patient(per_patient, held_out):
    site = Site(per_patient=per_patient)
    alarms = np.minimum(*first_alarms(site, [(site, 8000)], 100, held_out).values())
    assert np.isfinite(alarms).sum() <= 1


@pytest.mark.parametrize("shares", [VANISHED, TRIPLED])
@pytest.mark.parametrize("quiet", [0, 10_000])
def test_a_tenth_that_vanishes_or_triples_is_a_new_mix_and_no_new_look(shares, quiet):
    found = first_alarms(Site(), [(Site(), quiet), (Site(shares), 1000)], 40)
    assert ((found["mix"] > quiet) & np.isfinite(found["mix"])).mean() >= 0.9
    assert np.isinf(found["look"]).all()


def test_images_that_lie_further_out_are_a_new_look_and_no_new_mix():
    found = first_alarms(Site(), [(Site(further=1.5), 200)], 40)
    assert np.isfinite(found["look"]).all()
    assert np.isinf(found["mix"]).all()


def test_half_of_many_classes_vanishing_is_noticed_though_none_stands_out():
    site = Site((0.005,) * 200, per_patient=1)
    found = first_alarms(site, [(replace(site, shares=(0.01,) * 100 + (0,) * 100), 1500)], 5)
    assert np.isfinite(found["mix"]).all()


def at_home(site, random):
    labels, distances, patients = site.images(random, 2000)
    return list(np.bincount(labels) / 2000), shift.home_of(labels, distances, patients, 3)


def test_an_alarm_lasts_as_long_as_its_cause():
    random, site = np.random.default_rng(0), Site(per_patient=1)
    test, states = shift.ShiftTest(*at_home(site, random)), []
    for part, count in ((site, 500), (replace(site, shares=TRIPLED), 20_000), (site, 1000)):
        for label, distance, _ in zip(*part.images(random, count), strict=True):
            test.add(label, distance)
        states.append(bool(test.games["mix"].shifted))
    assert states == [False, True, False]


def test_a_folder_that_is_sorted_by_class_is_no_shift():
    random = np.random.default_rng(0)
    labels, distances, _ = Site().images(random, 1500)
    order = labels.argsort(kind="stable")
    assert shift.first_alarms(labels[order], distances[order], *at_home(Site(), random))[0] == {}
