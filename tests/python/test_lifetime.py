"""Threads, Ctrl-C, garbage collection, forks and the end of the interpreter."""

import contextlib
import copy
import gc
import logging
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, cross_entropy, read_metrics
from small_model import NORM, PATIENCE, Gate, assert_as_new, random_batch, take_step

import weft


@pytest.mark.parametrize("limit", [1, 2, 8])
def test_the_limit_is_reached_and_never_passed(settings, ctrl_c, limit):
    gate = Gate()
    with weft.Engine(settings, {"train.max_inflight_computations": limit}) as engine:
        engine.set_loss(gate)
        for _ in range(limit):
            engine.fwd_bwd(random_batch())
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(0.2)
            engine.fwd_bwd(random_batch())
        assert (engine.progress.inflight, engine.progress.micro_step) == (limit, limit)
        gate.open()
        for _ in range(10):
            take_step(engine)
        assert engine.progress.peak_inflight == limit


BLOCKING = {
    "update": weft.Engine.update,
    "wait": weft.Engine.wait,
    "discard": weft.Engine.discard,
    "get_metrics": weft.Engine.get_metrics,
    "score": lambda engine: engine.score(random_batch()),
    "generate": lambda engine: engine.generate([[1]], max_tokens=1),
    "read_gradient": lambda engine: engine.read_gradient(NORM),
    "save": lambda engine: engine.save("saved"),
}


@pytest.mark.parametrize("call", BLOCKING.values(), ids=BLOCKING)
def test_ctrl_c_ends_a_wait_and_the_call_does_nothing(engine, gate, ctrl_c, call):
    engine.fwd_bwd(random_batch())
    engine.fwd_bwd(random_batch())
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.1)
        call(engine)
    gate.open()
    engine.wait()
    assert (engine.progress.step, engine.progress.micro_step) == (0, 2)
    assert not Path("saved").exists()
    engine.update()
    assert engine.get_metrics()[0]["tokens"] == 2 * 44


def test_ctrl_c_at_any_moment_is_never_lost(engine, ctrl_c):
    engine.set_loss(cross_entropy)
    batch = random_batch()
    for attempt in range(100):
        deadline = time.monotonic() + PATIENCE
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(attempt * 1e-4)
            while time.monotonic() < deadline:
                engine.score(batch)
                engine.fwd_bwd(batch)
                engine.update()
                engine.generate([[1]], max_tokens=2, stop_ids=[2], on_token=lambda *_: None)
        engine.discard()
    take_step(engine)
    assert engine.get_metrics()[-1]["tokens"] == 44


def test_ctrl_c_stops_generation(engine, settings, ctrl_c):
    interrupted, tokens = threading.Event(), []

    def on_token(_, token):
        tokens.append(token)
        ctrl_c()
        assert interrupted.wait(PATIENCE)

    with pytest.raises(KeyboardInterrupt):
        engine.generate([[1], [2]], max_tokens=100, stop_ids=[], on_token=on_token)
    interrupted.set()
    assert_as_new(engine, settings)
    assert len(tokens) == 1


def test_the_failure_of_an_interrupted_call_comes_from_the_next(engine, ctrl_c):
    interrupted = threading.Event()

    class Slow:
        def __float__(self):
            ctrl_c()
            assert interrupted.wait(PATIENCE)
            raise ZeroDivisionError

    with pytest.raises(KeyboardInterrupt):
        engine.record({"slow": Slow()})
    interrupted.set()
    with pytest.raises(ZeroDivisionError):
        engine.wait()
    engine.wait()


def test_an_interrupted_close_finishes_by_itself(engine, gate, ctrl_c):
    engine.fwd_bwd(random_batch())
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.1)
        engine.close()
    gate.open()
    engine.close()
    with pytest.raises(weft.StateError, match="closed"):
        engine.wait()


def test_a_closed_engine_refuses_everything_but_close(engine):
    engine.close()
    engine.close()
    for call in (*BLOCKING.values(), take_step, lambda engine: engine.progress):
        with pytest.raises(weft.StateError, match="closed"):
            call(engine)


def test_an_engine_cannot_be_copied(engine):
    with pytest.raises(TypeError, match="save and restore"):
        copy.copy(engine)


def test_threads_take_turns_and_one_may_close(engine):
    engine.set_loss(cross_entropy)
    started = threading.Semaphore(0)

    def feed_until_closed():
        with pytest.raises(weft.StateError, match="closed"):
            while True:
                engine.fwd_bwd(random_batch())
                started.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(engine.fwd_bwd, map(random_batch, range(40))))
        engine.update()
        assert engine.get_metrics()[0]["tokens"] == 40 * 44
        feeders = [pool.submit(feed_until_closed) for _ in range(4)]
        for _ in range(8):
            assert started.acquire(timeout=PATIENCE)
        engine.close()
        for feeder in feeders:
            feeder.result()


def test_a_log_handler_that_uses_the_engine_is_refused(engine):
    refusals = []

    class Handler(logging.Handler):
        def emit(self, record):
            with pytest.raises(weft.StateError, match="log handler"):
                engine.wait()
            refusals.append(record)

    engine.save("saved", direct=True)
    next(Path("saved").glob("*/*.safetensors")).write_bytes(b"")
    with contextlib.ExitStack() as stack, pytest.raises(weft.FormatError):
        logging.getLogger("weft").addHandler(handler := Handler())
        stack.callback(logging.getLogger("weft").removeHandler, handler)
        engine.restore("saved")
    assert refusals


@pytest.mark.parametrize("collector", ["caller", "loss"])
def test_a_collected_engine_finishes_its_queue_and_frees_its_folder(settings, collector):
    gate = Gate()

    class Trainer:  # in a cycle with its engine, through its loss
        def __init__(self):
            self.engine = weft.Engine(settings, {"run.dir": "run"})

        def loss(self, seen):
            return gate(seen)

    def collecting_loss(seen):
        result = gate(seen)
        gc.collect()
        return result

    gc.disable()
    try:
        trainer = Trainer()
        trainer.itself = trainer
        trainer.engine.set_loss(collecting_loss if collector == "loss" else trainer.loss)
        take_step(trainer.engine)
        del trainer
        gate.open()
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            if collector == "caller":
                gc.collect()
            with contextlib.suppress(weft.BusyError), weft.Engine(settings, {"run.dir": "run"}):
                break
        else:
            pytest.fail("the engine was never closed")
    finally:
        gc.enable()
    assert len(read_metrics(Path("run"))) == 1


def test_a_dropped_engine_never_keeps_the_next_from_its_folder(settings):
    for step in range(5):
        engine = weft.Engine(settings, {"run.dir": "run"})
        if step:
            engine.restore()
        take_step(engine)
        engine.save()
        del engine
    with weft.Engine(settings, {"run.dir": "run"}) as engine:
        engine.restore()
        assert engine.progress.step == 5


def run_script(settings, body):
    prologue = f"""
        import os, signal, sys, threading, time
        sys.path += [{str(ROOT / "tests")!r}, {str(ROOT / "tests" / "python")!r}]
        import weft
        from small_model import cross_entropy, random_batch, take_step

        def slow_loss(seen):
            time.sleep(0.1)
            return cross_entropy(seen)

        more = {{"run.dir": "run", "train.max_inflight_computations": 8}}
        engine = weft.Engine({settings!r}, more)
        engine.set_loss(slow_loss)
    """
    script = textwrap.dedent(prologue) + textwrap.dedent(body)
    command = [sys.executable, "-W", "ignore", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("del engine", 0), ("sys.exit(3)", 3)])
def test_exit_finishes_the_queued_losses(settings, ending, code):
    result = run_script(settings, f"for _ in range(3): take_step(engine)\n{ending}")
    assert (result.returncode, result.stderr) == (code, "")
    assert len(read_metrics(Path("run"))) == 3


def test_exit_reports_a_queued_failure(settings):
    result = run_script(
        settings, "engine.set_loss(lambda _: 1 / 0); engine.fwd_bwd(random_batch())"
    )
    assert result.returncode == 0
    assert "ZeroDivisionError" in result.stderr


def test_exit_stops_a_run_in_a_daemon_thread(settings):
    body = f"""
        started = threading.Event()
        run = {{"data.path": "synthetic", "train.steps": 10**9, "run.dir": "other"}}
        target = lambda: weft.train({settings!r}, run, on_step=lambda _: started.set())
        threading.Thread(target=target, daemon=True).start()
        started.wait()
    """
    assert run_script(settings, body).returncode == 0
    assert list(Path("other/checkpoints").iterdir())


def test_ctrl_c_ends_an_exit_that_waits_for_a_stuck_loss(settings):
    body = """
        def stuck(_):
            while not engine._worker._stopping:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1000)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        engine.set_loss(stuck)
        engine.fwd_bwd(random_batch())
        print("kept")
    """
    result = run_script(settings, body)
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "kept\n")


def test_a_forked_child_is_refused_and_leaves_the_parent_alone(settings):
    body = """
        take_step(engine)
        if os.fork() == 0:
            try:
                engine.wait()
            except weft.StateError as error:
                sys.exit(str(error))
        os.wait()
        take_step(engine)
    """
    result = run_script(settings, body)
    assert result.returncode == 0
    assert "after a fork" in result.stderr
    assert len(read_metrics(Path("run"))) == 2
