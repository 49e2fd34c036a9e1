"""What test_replicas.py runs on each rank. Arguments: the settings, and meshes to go through.

Ranks that hold the same shards put off summing their gradients. Whatever a step goes through, it
must come to what one process makes of it.
"""

import json
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from harness import cross_entropy
from small_model import PATIENCE, random_batch, weights

import weft

SETTINGS = json.loads(sys.argv[1]) | {"run.threads": 1, "mesh.timeout": PATIENCE}
SETTINGS |= {"train.batch_size": 6, "optimizer.name": "sgd", "optimizer.lr": 0.1}
MESHES = [dict(f"mesh.{size}".split("=") for size in mesh.split()) for mesh in sys.argv[2:]]
IS_LORA = "model.lora.rank" in SETTINGS
WORLD = weft.World()

# A number is a pass of that many rows, with no targets if it is negative.
STEPS = [
    [2, 2, "read", 2, "read"],
    [1, 2],
    [2, 2, -2, "read"],
    [-2, 2, 2],
    [-4, -2, 1, 1],
    [4, 4, "read", 1],
    [2, "discard", 3, 3],
    [2, "fail", "evaluate", 1, "read", 3],
    [2, 1, "save", 3],
    [1, "save"],
    [4, 2, "save", 1],
]


def refuse(seen):
    raise ValueError("no more")


def act(engine, action, seed):
    if action == "discard":
        engine.discard()
    elif action == "evaluate":
        engine.eval_step(random_batch(seed))
        engine.eval_finish()
    elif action == "fail":
        engine.set_loss(refuse)
        engine.fwd_bwd(random_batch(seed))
        with pytest.raises(weft.CallbackError, match="no more"):
            engine.wait()
        engine.set_loss(cross_entropy)
    else:
        ids = random_batch(seed, rows=abs(action)).input_ids
        engine.fwd_bwd(weft.Batch(ids, mask=np.full(ids.shape, action > 0)))


def assert_close(engines, read):
    names = [name for name in engines[0].parameters if "lora" in name or not IS_LORA]
    expected, *others = (
        np.concatenate([read(engine, name).ravel() for name in names]) for engine in engines
    )
    for actual in others:
        assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)


def restore(engine, folder):
    engine.fwd_bwd(random_batch(99, rows=1))  # which must leave no trace
    engine.restore(folder)


def go_through(actions, engines, seed):
    _, saving, *resuming = engines
    for index, action in enumerate(actions):
        if action == "read":
            assert_close(engines, weft.Engine.read_gradient)
        elif action == "save":
            saving.save(f"saved-{seed}", direct=True)
            for engine in resuming:
                restore(engine, f"saved-{seed}")
        else:
            for engine in engines:
                act(engine, action, seed + index)
    for engine in engines:
        engine.update()
    norms = [engine.get_metrics()[-1]["grad_norm"] for engine in engines]
    assert norms == pytest.approx([norms[0]] * len(engines), rel=1e-5), actions


with WORLD, ExitStack() as stack:
    # One process, the first mesh, and those that resume from it: the same, the rest, one process.
    meshed = [weft.Engine(SETTINGS, mesh, world=WORLD) for mesh in (MESHES[0], *MESHES)]
    engines = [weft.Engine(SETTINGS), *meshed, weft.Engine(SETTINGS)]
    for engine in engines:
        stack.enter_context(engine)
    for number, actions in enumerate(STEPS):
        go_through(actions, engines, 10 * number)
    assert_close(engines, weft.Engine.read_parameter)
    assert weights(meshed[1]) == weights(meshed[0])
