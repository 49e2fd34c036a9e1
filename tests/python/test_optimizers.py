"""Muon, Shampoo and SOAP in the engine, against float64 references fed the engine's gradients."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import optimizers as reference
from small_model import CONFIG, random_batch, take_step, weights

import weft

RATE, CLIP, BLOCK, START, EVERY = 0.003, 0.5, 20, 4, 3
BLOCKS = {"block_size": BLOCK, "precondition_start": START, "precondition_every": EVERY}
NAMES = ("muon", "shampoo", "soap")
# The change of an fp32 weight is known to about 4e-5. SOAP's basis is known only to the rounding of
# a factor over the gaps between its eigenvalues; tests/reference checks it where those are wide.
TOLERANCES = {"muon": 1e-4, "shampoo": 1e-4, "soap": 1e-2}
MODELS = {
    "dense": {**CONFIG, "tie_word_embeddings": False},
    "experts": {
        **CONFIG,
        "model_type": "mixtral",
        "num_local_experts": 3,
        "num_experts_per_tok": 2,
    },
}


def open_engine(name, model="dense", **changes):
    Path("config.json").write_text(json.dumps(MODELS[model]))
    optimizer = {"name": name, "lr": RATE, "grad_clip": CLIP, **(BLOCKS if name != "muon" else {})}
    settings = {f"optimizer.{key}": value for key, value in {**optimizer, **changes}.items()}
    return weft.Engine({"model.config": "config.json", "run.threads": 1, **settings})


def make_reference(name, parameter):
    if not parameter.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight")):
        return reference.Adam()
    kind = {"shampoo": reference.Shampoo, "soap": reference.Soap}.get(name)
    return reference.Blocked(lambda: kind(START, EVERY), BLOCK) if kind else reference.Muon()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", NAMES)
def test_every_step_matches_float64(name, model):
    """Step by step, and by each tensor's own change, which a wrong scale cannot hide in."""
    with open_engine(name, model) as engine:
        optimizers = {key: make_reference(name, key) for key in engine.parameters}
        for step in range(10):
            engine.fwd_bwd(random_batch(step, rows=8, length=32))
            before = {key: engine.read_parameter(key).astype(float) for key in optimizers}
            gradients = {key: engine.read_gradient(key).astype(float) for key in optimizers}
            norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
            assert norm > CLIP
            engine.update()
            for key, optimizer in optimizers.items():
                expected = optimizer(gradients[key] * CLIP / (norm + 1e-6))
                expected += reference.DECAY * before[key] * (expected.ndim > 1)
                taken = (before[key] - engine.read_parameter(key)) / RATE
                error = np.linalg.norm(taken - expected) / np.linalg.norm(expected)
                assert error < TOLERANCES[name], (step, key)


def skip_step(engine):
    """One that has a gradient, which is not finite."""
    engine.set_loss(lambda seen: weft.LossOutput(1.0, 1.0, seen.has_target * 1e30))
    take_step(engine)
    engine.set_loss(None)
    assert engine.get_metrics()[-1]["skipped"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_skipped_step_leaves_all_state_alone(name):
    with open_engine(name) as skipping, open_engine(name) as plain:
        for step in range(7):
            if step in (START - 1, 5):  # each just before a decomposition
                skip_step(skipping)
            take_step(skipping, step)
            take_step(plain, step)
        assert weights(skipping) == weights(plain)


@pytest.mark.parametrize("key", ["block_size", "precondition_start"])
def test_a_checkpoint_with_other_blocks_is_refused(key):
    with open_engine("soap") as engine:
        engine.save("saved")
    with open_engine("soap", **{key: 9}) as engine, pytest.raises(weft.SettingsError, match=key):
        engine.restore("saved")


HOST = """
import hashlib, os, sys
import numpy as np
import weft
def threads():
    return len(os.listdir("/proc/self/task"))
square = np.random.default_rng(0).normal(size=(200, 200))
before = np.linalg.eigh(square @ square.T)[1]
with weft.Engine({"model.preset": "micro", "run.threads": 1, "optimizer.name": "shampoo",
                  "optimizer.precondition_start": 1, "optimizer.block_size": 192}) as engine:
    count = threads()
    assert "libweft-lapack" not in open("/proc/self/maps").read()
    engine.fwd_bwd(weft.Batch(np.arange(64)[None]))
    engine.update()
    trained = engine.read_parameter("model.layers.0.mlp.up_proj.weight")
    assert threads() == count
assert (np.linalg.eigh(square @ square.T)[1] == before).all()
print(hashlib.sha256(trained).hexdigest())
"""


def test_lapack_comes_late_starts_no_thread_and_keeps_apart_from_numpys():
    def run(threads):
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", HOST], env=environment)

    assert run("1") == run("4")
