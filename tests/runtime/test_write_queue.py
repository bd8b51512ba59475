import threading
import time
from functools import partial
from pathlib import Path

import pytest

from weatherzoo.runtime import write_queue
from weatherzoo.runtime.write_queue import WriteQueue


def job(written, name, before=lambda: None):
    """An `encode` that calls `before`, and whose write notes its name."""

    def encode():
        before()
        return lambda: written.append(name) or [Path(name)]

    return encode


def fail(*_):
    raise OSError("full")


def test_encoding_is_side_by_side_and_writing_in_order(monkeypatch):
    monkeypatch.setattr(write_queue, "ENCODERS", 2)
    written, second = [], threading.Event()
    with WriteQueue(2, print) as queue:
        queue.put(job(written, "a", lambda: second.wait(30) or fail()), 1)
        queue.put(job(written, "b", second.set), 1)
    assert written == ["a", "b"]


def test_the_caller_is_never_further_ahead_than_the_room():
    written, ahead = [], []
    with WriteQueue(30, print) as queue:
        for number in range(1, 9):
            queue.put(job(written, "a", partial(time.sleep, 0.01)), 10)
            ahead.append(number - len(written))
        queue.put(job(written, "larger than the room"), 50)
    assert max(ahead) <= 3 and len(written) == 9


def test_an_action_has_its_own_files_and_holds_no_write_up():
    written, actions, last = [], [], threading.Event()
    with WriteQueue(1, print) as queue:
        for names in ("ab", "c"):
            for name in names:
                queue.put(job(written, name), 1)
            queue.then(lambda files: actions.append((last.wait(30), sorted(map(str, files)))))
        queue.put(job(written, "d", last.set), 1)
    assert actions == [(True, ["a", "b"]), (True, ["c"])]


def test_large_files_are_flushed_on_the_way():
    flushed = []
    with WriteQueue(1, flushed.append) as queue:
        for name in "abc":
            queue.put(job([], name), write_queue.FLUSH_BYTES // 2)
    assert flushed == [{Path("a"), Path("b")}]


def test_nothing_is_written_or_vouched_for_after_a_failed_write():
    written, actions, go = [], [], threading.Event()
    with pytest.raises(OSError, match="full"), WriteQueue(9, print) as queue:
        queue.put(job(written, "a", go.wait), 1)
        queue.then(actions.append)
        queue.put(job(written, "b", fail), 1)
        queue.put(job(written, "c"), 1)
        queue.then(actions.append)
        go.set()
        raise ValueError("a later error, which must not hide that the files lack something")
    assert written == ["a"] and actions == [{Path("a")}]


def test_nor_after_a_failed_flush():
    actions = []
    with pytest.raises(OSError, match="full"), WriteQueue(1, fail) as queue:
        queue.put(job([], "a"), write_queue.FLUSH_BYTES)
        queue.then(actions.append)
    assert not actions


def test_ctrl_c_waits_for_what_was_given_and_leaves_no_thread():
    written, threads = [], threading.active_count()
    with pytest.raises(KeyboardInterrupt), WriteQueue(9, print) as queue:
        queue.put(job(written, "a", partial(time.sleep, 0.05)), 1)
        queue.then(written.extend)
        raise KeyboardInterrupt
    assert written == ["a", Path("a")] and threading.active_count() <= threads
