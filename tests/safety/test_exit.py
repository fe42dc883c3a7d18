"""The interpreter ends cleanly, and einc works until it does."""

import sys
import textwrap

import pytest

from tests.support.isolation import finish, start
from tests.support.marks import slow


def run(script, **variables):
    command = sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)
    return finish(start(*command, EINC_JIT="always", EINC_NUM_THREADS=3, **variables)).split()


def test_first_call_from_atexit():
    script = """
        import atexit

        @atexit.register
        def last():
            from tests.safety import work
            work.transpose()
            print(work.einc.stats().launches)
    """
    assert run(script) == ["1"]


def test_the_last_exit_handler_can_wait_for_a_thread_that_compiles():
    script = """
        import atexit, threading

        @atexit.register
        def last():
            work.transpose()
            leaving.set()
            thread.join()
            print(work.einc.stats().launches)

        from tests.safety import work
        work.transpose()
        leaving = threading.Event()
        thread = work.in_background(lambda: leaving.wait() and work.total())
    """
    assert run(script) == ["3"]


def test_hot_call_and_pooled_result_during_teardown():
    script = """
        import einc, numpy as np, os

        class Last:
            def __del__(self, write=os.write, reduce=einc.reduce):
                write(1, b"%d %d" % (reduce(self.x, "a b -> a", "sum")[0], self.pooled[-1]))

        last = Last()
        last.x = np.ones((600, 700), "i4")
        last.pooled = einc.repeat(last.x, "a b -> (b a 3)")
        for _ in range(3):
            einc.reduce(last.x, "a b -> a", "sum")
    """
    assert run(script) == ["700", "1"]


LOOPS = {
    "kernel": "iter(lambda: einc.rearrange(x, 'a b -> (b a)').size, 0)",
    "native dispatch": "iter(lambda: einc.reduce(x, 'a b -> a', 'max').size, 0)",
    "llvm": "iter(lambda: binding.object_code(text, binding.host()), 0)",
}


@pytest.mark.parametrize("repeats", [1, slow(10)])
@pytest.mark.parametrize("inside", LOOPS)
def test_exit_while_a_daemon_thread_is_busy(inside, repeats):
    script = f"""
        import einc, numpy as np, os, sys, threading
        from einc import locks
        from einc.backends.llvm import binding

        x, busy = np.ones((3000, 3000), "f4"), threading.Event()
        text = einc.compile("a b -> (b a)").lower(x).text("llvm")

        class Witness:
            def __del__(self, keeps_others_out=locks.preparing._is_owned, write=os.write):
                write(1, b"safe" if keeps_others_out() else b"exposed")

        sys.witness = Witness()  # a crash inside LLVM is too rare to rely on

        def spin():
            for count, _ in enumerate({LOOPS[inside]}):
                if count == 3:
                    busy.set()

        threading.Thread(target=spin, daemon=True).start()
        print(busy.wait(100), flush=True)
    """
    for _ in range(repeats):
        assert run(script) == ["True", "safe"]
