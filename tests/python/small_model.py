"""Batches, losses and comparisons for the tests' small model."""

import threading

import numpy as np
from harness import cross_entropy
from small_llama import CONFIG as CONFIG

import weft

NORM = "model.norm.weight"
PATIENCE = 60  # seconds; only a failing test waits this long


def random_batch(seed=0, rows=4, length=12):
    return weft.Batch(np.random.default_rng(seed).integers(1, 300, (rows, length)))


def take_step(engine, seed=0):
    engine.fwd_bwd(random_batch(seed))
    engine.update()


def weights(engine):
    """Comparable with ==, bit for bit."""
    return {name: engine.read_parameter(name).tobytes() for name in engine.parameters}


def assert_as_new(engine, settings):
    """The engine trains exactly as one to which nothing has happened."""
    engine.set_loss(None)
    with weft.Engine(settings) as fresh:
        take_step(fresh)
        take_step(engine)
        assert weights(engine) == weights(fresh)


class Gate:
    """Cross-entropy that waits to be let through."""

    def __init__(self):
        self.reached = threading.Event()
        self._opened = threading.Event()
        self.open = self._opened.set

    def __call__(self, seen):
        self.reached.set()
        assert self._opened.wait(PATIENCE)
        return cross_entropy(seen)
