import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xutils.training import StepCounter


def resumed(counter, **options):
    fresh = StepCounter(**options)
    fresh.load_state_dict(json.loads(json.dumps(counter.state_dict())))
    return fresh


@given(st.lists(st.tuples(st.integers(1, 10), st.booleans()), max_size=40), st.integers(10, 30))
def test_each_period_fires_once_for_any_batches_and_resumes(steps, period):
    every = {"save": period}
    counter, fired = StepCounter(every=every), []
    for batch_size, resume in steps:
        counter.advance(batch_size)
        if counter.due("save"):
            fired.append(counter.samples)
        if resume:
            counter = resumed(counter, every=every)
            assert not counter.due("save")
    totals = np.cumsum([batch_size for batch_size, _ in steps])
    ends = range(period, counter.samples + 1, period)
    assert fired == [totals[totals >= end][0] for end in ends]
    assert counter.steps == len(steps)


def test_an_event_that_came_after_the_checkpoint_fires_on_resuming():
    every = {"save": 10, "evaluate": 10}
    counter = StepCounter(every=every)
    counter.advance(12)
    assert counter.due("save")
    counter = resumed(counter, every=every)
    assert (counter.due("save"), counter.due("evaluate")) == (False, True)


def test_an_answer_holds_for_the_step_and_an_event_waits_to_be_asked():
    counter = StepCounter(every={"log": 10})
    assert not counter.due("log")
    counter.advance(10)
    counter.advance(1)
    assert [counter.due("log"), counter.due("log")] == [True, True]
    counter.advance(1)
    assert not counter.due("log")


def test_the_schedule_may_change_at_a_resume():
    counter = StepCounter(total=25)
    counter.advance(25)
    assert counter.done
    counter = resumed(counter, total=1e2, every={"new": 10})
    assert (counter.done, counter.due("new")) == (False, False)
    counter.advance(np.int64(5))
    assert counter.due("new")


def test_mistakes_are_named():
    counter = StepCounter(every={"save": 5})
    with pytest.raises(ValueError, match=r"unknown event 'safe'.*\['save'\]"):
        counter.due("safe")
    with pytest.raises(ValueError, match="not the state of a StepCounter"):
        counter.load_state_dict({"samples": 3})
    for samples in (-1, 2.5, "8", None):
        with pytest.raises(ValueError, match="samples must be a whole number"):
            counter.advance(samples)
    with pytest.raises(ValueError, match="period of 'save'"):
        StepCounter(every={"save": 0})
    assert counter.state_dict() == StepCounter(every={"save": 5}).state_dict()
