import threading

from pooltrace.runtime.worker import Worker


def test_a_run_that_was_asked_for_before_the_stop_still_happens():
    running, go_on = threading.Event(), threading.Event()
    worker = Worker("test", 3600, lambda: (running.set(), go_on.wait()))
    worker.wake()
    running.wait()
    worker.wake()
    last = worker.run_soon()
    worker.stop()
    go_on.set()
    assert last.wait(10)
