"""From the same weights and batches, `weft train` takes the steps that PyTorch takes."""

import itertools
import math

import pytest
import torch_llama as reference
from llama_shapes import RAGGED, SHAPES

STEPS = 10
ADAMW = {
    "name": "adamw",
    "beta1": 0.9,
    "beta2": 0.95,
    "eps": 1e-8,
    "weight_decay": 0.1,
    "grad_clip": 1.0,
}
SGD = {"name": "sgd", "weight_decay": 0.0, "grad_clip": 0.0}

# Adam divides by a gradient's size, which magnifies the rounding of those that are nearly zero.
WEIGHT_TOLERANCE = {"adamw": 2e-3, "sgd": 2e-4}


def scheduled(schedule, lr, warmup, final_ratio):
    """Each step's rate, by the documented formula."""
    rates = [lr * step / warmup for step in range(1, warmup + 1)]
    for step in range(warmup + 1, STEPS + 1):
        progress = (step - warmup) / (STEPS - warmup)
        left = {
            "constant": 1,
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "wsd": min(1, (1 - progress) * 5),
        }[schedule]
        rates.append(lr * (final_ratio + (1 - final_ratio) * left))
    return rates


@pytest.fixture
def compare(weft):
    """Trains on both sides, checks every step and the final weights, and returns the metrics."""

    def run(
        *settings,
        config=None,
        optimizer=ADAMW,
        lr=2e-3,
        schedule="constant",
        warmup=0,
        final_ratio=0.0,
        lengths=RAGGED,
        row_length=48,
        batch_size=3,
        packing="concat",
        shuffle_seed=None,
    ):
        model = reference.load_llama(reference.make_llama("start", **(config or {})))
        start = reference.weights_of(model)
        reference.write_documents("data.jsonl", lengths, model.config.vocab_size)
        shuffle = shuffle_seed is not None
        data = [
            "model.path=start",
            "data.path=data.jsonl",
            f"data.seq_len={row_length}",
            f"data.packing={packing}",
            f"train.seed={shuffle_seed}" if shuffle else "data.shuffle=false",
            f"train.batch_size={batch_size}",
        ]
        settings = [
            *data,
            f"train.steps={STEPS}",
            f"optimizer.lr={lr}",
            f"optimizer.schedule={schedule}",
            f"optimizer.warmup_steps={warmup}",
            f"optimizer.final_lr_ratio={final_ratio}",
            *(f"optimizer.{key}={value}" for key, value in optimizer.items()),
            *settings,
        ]
        epoch = reference.in_batches(reference.read_rows(weft, *data), batch_size)
        assert not shuffle or len(epoch) >= STEPS, "later epochs would be in another order"
        batches = itertools.islice(itertools.cycle(epoch), STEPS)
        rates = scheduled(schedule, lr, warmup, final_ratio)
        expected = reference.train(model, batches, rates, **optimizer)

        weft("train", "run.dir=run", *settings)
        reference.assert_same_history(reference.read_metrics("run"), expected)
        reference.assert_same_tensors(
            reference.weights_of(reference.load_llama("run/model")),
            reference.weights_of(model),
            WEIGHT_TOLERANCE[optimizer["name"]],
            origin=start,
        )
        return expected

    return run


@pytest.mark.parametrize("shape", SHAPES)
def test_model_shapes(compare, shape):
    compare(config=SHAPES[shape])


@pytest.mark.parametrize("packing", ["concat", "best_fit", "none"])
def test_ragged_documents(compare, packing):
    compare(packing=packing, config=SHAPES["awkward"], row_length=37)


def test_shuffled_rows(compare):
    compare(lengths=RAGGED * 6, shuffle_seed=7)


def test_documents_longer_than_attention_tiles(compare):
    compare(lengths=[500, 3, 257, 129, 64, 65, 300], row_length=509, batch_size=2)


@pytest.mark.parametrize(
    "setting",
    [
        "train.micro_batch_size=1",
        "train.micro_batch_size=2",
        "model.recompute=0.5",
        "model.recompute=1",
        "model.compile=false",
        "run.threads=3",
    ],
)
def test_however_the_work_is_divided(compare, setting):
    # Under SGD without clipping, a gradient of the wrong scale has nowhere to hide.
    compare(setting, config=SHAPES["awkward"], optimizer=SGD, lr=0.05, batch_size=5)


def test_plain_c_kernels(compare, monkeypatch):
    monkeypatch.setenv("WEFT_ISA", "c")
    compare(config=SHAPES["awkward"])


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine", "wsd"])
@pytest.mark.parametrize(("warmup", "final_ratio"), [(0, 0.0), (3, 0.25)])
def test_schedules(compare, schedule, warmup, final_ratio):
    compare(schedule=schedule, warmup=warmup, final_ratio=final_ratio)


def test_adamw_settings(compare):
    unusual = {"beta1": 0.7, "beta2": 0.999, "eps": 1e-3, "weight_decay": 0.0, "grad_clip": 0.0}
    compare(optimizer=ADAMW | unusual)


@pytest.mark.parametrize(("optimizer", "lr"), [(ADAMW, 2e-3), (SGD, 0.05)], ids=["adamw", "sgd"])
def test_weight_decay_spares_vectors(compare, optimizer, lr):
    compare(optimizer=optimizer | {"weight_decay": 1.0}, lr=lr)


def test_clipping_touches_only_steps_above_the_limit(compare):
    limit = 3.0
    history = compare(optimizer=SGD | {"grad_clip": limit}, lr=0.1)
    assert {step["grad_norm"] > limit for step in history} == {True, False}


def test_validation_loss(weft, compare):
    reference.write_documents("held_out.jsonl", [30, 2, 48, 17], seed=1)
    compare("eval.path=held_out.jsonl", "eval.every=5", row_length=40)
    held_out = ["model.path=start", "data.path=held_out.jsonl", "data.seq_len=40"]
    rows = reference.read_rows(weft, *held_out)
    expected = reference.evaluate(reference.load_llama("run/model"), rows)["loss"]
    assert reference.read_metrics("run")[-1]["eval_loss"] == pytest.approx(expected, abs=1e-5)
