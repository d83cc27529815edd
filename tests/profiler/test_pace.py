import numpy as np

from hoplane_profiler.pace import Pace
from hoplane_profiler.policy import Profile, choose_live

CURVES = {"wide": {1: 0.1, 1024: 11.0}, "narrow": {1: 0.05, 1024: 10.0}}
PROFILES = [Profile(name, "fp32", 1, 4, 4, 90, 90, 0, ms) for name, ms in CURVES.items()]


def serve(pace, true_ms, seconds, start=0, **batch):
    """Forty noisy batches a second. Return each second's choice."""
    rng, chosen = np.random.default_rng(0), []
    for now in range(start, start + seconds):
        chosen.append(name := choose_live(PROFILES, pace.curves, 0, 1024).name)
        for ms in true_ms[name] * rng.lognormal(0, 0.3, 40):
            pace.observe(name, batch.get("computed", 1024), batch.get("fresh", 1.0), ms, now)
        pace.publish(now)
    return chosen


def test_a_variant_that_is_slower_than_its_profile_is_left():
    pace = Pace(CURVES)
    assert serve(pace, {"wide": 11, "narrow": 60}, 60) == ["narrow"] + ["wide"] * 59
    assert 9 < pace.curves["wide"][1024] < 13


def test_noise_and_a_busy_machine_change_no_choice():
    pace, chosen = Pace(CURVES), []
    for minute, slowdown in enumerate([1, 2, 1, 1.5, 2.2, 1]):
        chosen += serve(pace, {"wide": 11 * slowdown, "narrow": 10 * slowdown}, 60, 60 * minute)
    assert set(chosen) == {"narrow"}


def test_reused_rows_do_not_make_a_variant_look_fast():
    for true_ms, batch in ((1.0, {"computed": 100}), (0.5, {"fresh": 0.05}), (6.0, {"fresh": 0.6})):
        pace = Pace(CURVES)
        serve(pace, {"narrow": true_ms}, 30, **batch)
        assert pace.curves == CURVES


def test_an_estimate_that_turned_all_work_away_is_forgotten():
    pace = Pace(CURVES)
    for _ in range(5):
        pace.observe("narrow", 1024, 1.0, 1_000, now=0)
    assert pace.expected_ms("narrow", 1024) > 30
    pace.publish(now=2)
    assert pace.expected_ms("narrow", 1024) == 10
