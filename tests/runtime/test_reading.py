import logging

import pytest

from weatherzoo.runtime import reading


@pytest.mark.parametrize(("wait", "said"), [(0.05, 0), (1, 1)])
def test_long_waits_are_reported_once_and_the_first_does_not_count(monkeypatch, caplog, wait, said):
    caplog.set_level(logging.INFO, "weatherzoo")
    now, waiting = 0, reading.Waiting("data", "Pass --regrid.")
    monkeypatch.setattr(reading, "monotonic", lambda: now)
    for step in range(40):
        with waiting:
            now += wait if step else 100
        now += 1
    assert caplog.messages == ["The model waits 50% of the time for data. Pass regrid=True."] * said
