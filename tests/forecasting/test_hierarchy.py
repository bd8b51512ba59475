import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forecasting.fakes import make_task
from weatherzoo import WeatherZooError
from weatherzoo.forecasting.hierarchy import plan_steps

BOTH = [make_task(6), make_task(24)]


def inputs(plan):
    return {call.lead: call.inputs for call in plan.calls}


def test_the_papers_examples():
    assert inputs(plan_steps(BOTH, 30, 30)) == {24: (0,), 30: (24,)}
    assert len(plan_steps(BOTH, 120, 120).calls) == 5
    assert len(plan_steps(BOTH, 120).calls) == 20
    four = [make_task(step) for step in (1, 3, 6, 24)]
    assert list(inputs(plan_steps(four, 56, 56))) == [24, 48, 54, 55, 56]


def test_a_whole_day_comes_from_the_day_before():
    assert [inputs(plan_steps(BOTH, 72))[lead] for lead in (24, 48, 72)] == [(0,), (24,), (48,)]


def test_two_frames_lie_one_of_the_models_own_steps_apart():
    plan = plan_steps([make_task(6, frames=2), make_task(24, frames=2)], 30, 30)
    assert inputs(plan) == {6: (-6, 0), 12: (0, 6), 18: (6, 12), 24: (-24, 0), 30: (18, 24)}
    assert plan.initial == [-24, -6, 0]
    assert plan.leads == [0, 30]


def test_a_model_that_is_not_called_needs_no_earlier_frame():
    assert plan_steps([make_task(6, frames=2), make_task(24)], 48, 24).initial == [0]


def test_steps_that_do_not_divide_each_other():
    assert list(inputs(plan_steps([make_task(9), make_task(24)], 27, 27))) == [9, 18, 27]


def test_the_lead_itself_is_always_written():
    assert plan_steps(BOTH, 54, 24).leads == [0, 24, 48, 54]


@pytest.mark.parametrize(
    ("lead", "every", "message"),
    [
        (7, None, "lead of 7 h.*6 h, 12 h.*`lead`"),
        (24, 4, "lead of 4 h.*6 h.*`every`"),
        (24 * 4000, None, "limit is 3660"),
    ],
)
def test_refusals(lead, every, message):
    with pytest.raises(WeatherZooError, match=message):
        plan_steps(BOTH, lead, every)


@given(st.integers(1, 300))
def test_the_fewest_calls_are_those_of_making_change(lead):
    expected = lead // 24 + lead % 24 // 6 + lead % 6 // 3 + lead % 3
    assert (
        len(plan_steps([make_task(step) for step in (3, 24, 1, 6)], lead, lead).calls) == expected
    )


def test_only_a_model_of_several_frames_makes_one_more_call_a_day():
    assert not any(call.jumps or not call.advances for call in plan_steps(BOTH, 120).calls)
    calls = plan_steps([make_task(6, frames=2), make_task(24, frames=2)], 72).calls
    assert [call.lead for call in calls if not call.advances] == [24, 48]
    assert {call.lead: call.jumps for call in calls if call.jumps} == {30: (24,), 54: (48,)}


def test_the_call_for_the_rain_is_also_that_for_the_jump():
    calls = plan_steps([make_task(6, frames=2), make_task(24)], 30, accumulate=True).calls
    assert [(call.model, call.adds) for call in calls if call.lead == 24] == [(0, True), (1, False)]
