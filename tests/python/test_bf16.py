"""An engine in bf16: what it keeps exactly, and what it rounds."""

from pathlib import Path

import numpy as np
import pytest
from small_model import NORM, random_batch, take_step

import weft

BF16 = {"model.precision": "bf16"}
TABLE = "model.embed_tokens.weight"
WEIGHTS = "model.safetensors"


def rounded(values):
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def test_steps_far_smaller_than_bf16_can_hold_add_up(settings):
    """The decay lowers a weight of 1 by 1e-5, and the loss has no slope."""

    def flat(seen):
        return weft.LossOutput(0.0, 1.0, np.zeros(seen.batch.shape))

    sgd = {"name": "sgd", "weight_decay": 1, "grad_clip": 0}
    with weft.Engine(settings, BF16, {"optimizer": sgd, "run.threads": 1}) as engine:
        engine.write_parameter(TABLE, np.ones(engine.parameters[TABLE]))
        engine.set_loss(flat)
        batch = random_batch(rows=1, length=2)
        for _ in range(1000):
            engine.fwd_bwd(batch)
            engine.update(1e-5)
        np.testing.assert_allclose(engine.read_parameter(TABLE), 0.99, rtol=0, atol=1e-4)


@pytest.fixture
def adapted(settings):
    """LoRA on the folder "base", whose values bf16 cannot hold."""
    with weft.Engine(settings) as engine:
        take_step(engine)
        engine.export("base")
    with weft.Engine(
        BF16, {"model.path": "base", "model.lora.rank": 2, "data.seq_len": 12, "sync.dir": "sync"}
    ) as engine:
        yield engine


def test_frozen_weights_are_held_and_staged_rounded(adapted):
    with weft.Engine({"model.path": "base"}) as base:
        exact = base.read_parameter(NORM)
        assert adapted.prepare_weight_sync().wait().digest == base.digest_weights("bf16")
    assert not np.array_equal(exact, rounded(exact))
    assert np.array_equal(adapted.read_parameter(NORM), rounded(exact))


def test_the_base_model_may_be_deleted_before_an_export(adapted):
    original = Path("base", WEIGHTS).read_bytes()
    Path("base", WEIGHTS).unlink()
    adapted.export("second")
    assert Path("second", WEIGHTS).read_bytes() == original


def test_an_export_refuses_a_base_model_that_was_overwritten(adapted):
    original = Path("base", WEIGHTS).read_bytes()
    Path("base", WEIGHTS).write_bytes(original[:-4] + np.float32(9).tobytes())
    with pytest.raises(weft.StateError, match="has changed since it was loaded"):
        adapted.export("merged")
    assert not Path("merged").exists()
    Path("base", WEIGHTS).write_bytes(original)
    adapted.export("merged")
    assert Path("merged", WEIGHTS).read_bytes() == original
