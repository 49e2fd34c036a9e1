import json
import queue
import signal
import threading
import time

import pytest
from small_model import CONFIG, Gate

import weft


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    """A model small enough to open in every test, with room for 4 rows of 12."""
    config = tmp_path_factory.mktemp("model") / "config.json"
    config.write_text(json.dumps(CONFIG))
    return {
        "model.config": str(config),
        "data.seq_len": 12,
        "train.batch_size": 4,
        "train.micro_batch_size": 4,
        "optimizer.lr": 1e-2,
    }


@pytest.fixture
def engine(settings):
    with weft.Engine(settings) as engine:
        yield engine


@pytest.fixture
def gate(engine):
    """The engine's loss, which holds the queue until it is opened."""
    gate = Gate()
    engine.set_loss(gate)
    yield gate
    gate.open()


@pytest.fixture
def ctrl_c():
    """`ctrl_c(delay)` sends this process's main thread SIGINT, as a terminal would."""
    delays = queue.SimpleQueue()

    def keyboard():
        while (delay := delays.get()) is not None:
            time.sleep(delay)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=keyboard)
    thread.start()
    yield lambda delay=0.0: delays.put(delay)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a failed test may have left one on its way
    delays.put(None)
    thread.join()
    signal.signal(signal.SIGINT, previous)
