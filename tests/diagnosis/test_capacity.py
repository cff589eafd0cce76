from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pooltrace.diagnosis.capacity import Load, ServerBudget, exact, time_to_spare

counts = st.integers(1, 1000)
amounts = st.fractions(Fraction(1, 1000), 1000)


@pytest.mark.parametrize(
    ("instances", "pool_max", "max_connections", "reserved", "fits"),
    [(8, 20, 150, 10, False), (4, 12, 80, 8, True), (8, 10, 80, 8, False), (8, 9, 80, 8, True)],
)
def test_a_fleet_against_its_server(instances, pool_max, max_connections, reserved, fits):
    assert ServerBudget(max_connections, reserved, instances).fits(pool_max) is fits


def test_utilisation():
    assert Load(exact(120), exact(0.1)).utilisation(10) == Fraction(6, 5)


@pytest.mark.parametrize(
    ("rate", "hold", "headroom", "needed"),
    [(120, 0.1, 1, 12), (100, 0.07, 1, 7), (100, 0.1, 1.1, 11), (121, 0.1, 1, 13), (0, 0.1, 1, 1)],
)
def test_float_noise_adds_no_connection(rate, hold, headroom, needed):
    assert Load(exact(rate), exact(hold), headroom=exact(headroom)).needed_per_instance == needed


def test_timeouts_that_fill_the_deadline_exactly_leave_nothing():
    assert time_to_spare(exact(0.3), [exact(0.1), exact(0.2)]) == 0


@settings(derandomize=True)
@given(amounts, amounts, counts, st.fractions(1, 3))
def test_the_needed_pool_is_the_smallest_that_keeps_the_headroom(rate, hold, instances, headroom):
    load = Load(rate, hold, instances, headroom)
    size = load.needed_per_instance
    assert load.utilisation(size) <= 1 / headroom
    assert size == 1 or load.utilisation(size - 1) > 1 / headroom


@settings(derandomize=True)
@given(counts, counts, counts)
def test_the_largest_pool_is_the_last_that_fits(available, reserved, instances):
    budget = ServerBudget(available + reserved, reserved, instances)
    assert budget.fits(budget.largest_pool)
    assert not budget.fits(budget.largest_pool + 1)
