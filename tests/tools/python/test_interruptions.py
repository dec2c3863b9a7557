"""Signals, threads that outlast the program, and forks. Each runs in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time
from draftgraph import *

ranks = RankGroup([0, 1], virtual=True) if sys.argv[1] == "cpu" else RankGroup([0, 0])

def start():
    options = {"max_batch": 1, "max_context": 1000, "reuse_prefixes": False}
    return Engine(ranks, TINY_TARGET, TINY_DRAFTER, **options)

def submit(engine, tokens=100):
    engine.submit([5, 6], max_tokens=tokens, ignore_eos=True)

def drain(engine):
    steps = []
    while not engine.idle:
        steps += engine.step()
    return [token for progress in steps for token in progress.tokens]
"""


@pytest.fixture
def run(device):
    def run_program(code):
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code), device]
        result = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run_program


def test_an_interrupted_step_loses_no_token(run):
    interrupts, is_same = run("""
        def interrupt(_, frame):
            if "_engine.py" in frame.f_code.co_filename and not interrupted:
                interrupted.append(True)
                raise KeyboardInterrupt

        engine = start()
        submit(engine)
        expected = drain(engine)
        submit(engine)
        steps, interrupts, interrupted = [], 0, [True]
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
        while not engine.idle:
            interrupted = [True] * (len(steps) < interrupts)
            try:
                steps += engine.step()
            except KeyboardInterrupt:
                interrupts += 1
            interrupted = [True]
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(interrupts, [token for one in steps for token in one.tokens] == expected)
    """)
    assert (int(interrupts) > 5, is_same) == (True, "True")


def test_a_signals_handler_can_close_the_engine_in_the_middle_of_a_step(run):
    assert run("""
        def close(_, frame):
            if "_engine.py" in frame.f_code.co_filename and frame.f_code.co_name != "idle":
                signal.setitimer(signal.ITIMER_REAL, 0)
                engine.close()

        engine = start()
        submit(engine, 900)
        signal.signal(signal.SIGALRM, close)
        signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
        try:
            drain(engine)
        except Error as error:
            print(error.code.name, ranks.ranks[0].memory_use.current.weights)
        ranks.run(lambda rank: rank.barrier())
    """) == ["MISUSE", "0"]


@pytest.mark.parametrize(
    "work",
    [
        "engine = start()\ndef work(): submit(engine, 900); drain(engine)",
        "def work(): ranks.run(lambda rank: (time.sleep(0.001), rank.barrier()))",
        "def work(): join(0, 2, 0, lambda _: any(map(time.sleep, [0.001] * 10**6)), virtual=True)",
        "def work(): Engine(ranks, TINY_TARGET, TINY_DRAFTER, max_batch=1, max_context=64, "
        "schedule_drafts=True, round_ms=lambda *_: any(map(time.sleep, [0.001] * 10**6)))",
    ],
    ids=["step", "task", "all_gather", "round_ms"],
)
def test_a_daemon_thread_inside_the_library_lets_python_exit(run, work):
    program = """
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)  # so that the thread comes back while Python is going

        def forever():
            while True:
                work()

        sys.modules["slow"] = SlowExit()
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(1)
        print("done")
    """
    assert run(work + textwrap.dedent(program)) == ["done"]


def test_a_forked_child_is_refused_and_can_exit(run):
    assert run("""
        engine = start()
        submit(engine, 20)
        expected = drain(engine)
        submit(engine, 20)
        first = engine.step()[0].tokens
        if (child := os.fork()) == 0:
            signal.alarm(20)
            for call in engine.step, ranks.ranks[0].barrier, lambda: ranks.run(print):
                try:
                    call()
                except Error as error:
                    print("fork" in str(error))
            engine.close()
            sys.exit(0)
        print(os.waitpid(child, 0)[1], first + drain(engine) == expected)
    """) == ["True", "True", "True", "0", "True"]
