"""An engine's profile: what it counts, against arithmetic done here."""

import json
import time
from pathlib import Path

import pytest
from harness import cross_entropy
from small_model import CONFIG, random_batch, take_step

import weft

ROWS, LENGTH = 4, 12
TOKENS, TARGETS = ROWS * LENGTH, ROWS * (LENGTH - 1)


@pytest.fixture
def profiled(settings):
    with weft.Engine(settings | {"run.profile": True}) as engine:
        yield engine


def by_op(engine):
    return {(op["phase"], op["name"]): op for op in engine.get_profile()["ops"]}


def test_it_counts_the_arithmetic_and_bytes_of_the_steps_after_the_first(profiled):
    for seed in range(3):
        take_step(profiled, seed)
    profiled.fwd_bwd(random_batch())  # which belongs to no finished step
    profile, ops = profiled.get_profile(), by_op(profiled)
    assert profile["steps"] == 2
    assert sum(op["seconds"] for op in ops.values()) == pytest.approx(profile["seconds"])

    shapes = profiled.parameters
    matrices = [shape for name, shape in shapes.items() if name.endswith("_proj.weight")]
    weights = sum(rows * columns for rows, columns in matrices)
    for key in ("linear", "linear_input_gradient", "linear_weight_gradient"):
        op = ops["forward" if key == "linear" else "backward", key]
        assert (op["calls"], op["flops"]) == (2 * len(matrices), 2 * 2 * TOKENS * weights)
    features = sum(rows + columns for rows, columns in matrices)
    gradient = ops["backward", "linear_weight_gradient"]
    assert gradient["bytes"] == 2 * 4 * (weights + TOKENS * features)

    width, layers = CONFIG["hidden_size"], CONFIG["num_hidden_layers"]
    product = 2 * ROWS * LENGTH * (LENGTH + 1) // 2 * width
    assert ops["forward", "attention"]["flops"] == 2 * layers * 2 * product
    assert ops["backward", "attention_backward"]["flops"] == 2 * layers * 5 * product
    head = 2 * TARGETS * width * CONFIG["vocab_size"]
    assert ops["backward", "head_backward"]["flops"] == 2 * 3 * head
    assert ops["forward", "embed"]["bytes"] == 2 * 2 * 4 * TOKENS * width
    elements = sum(profiled.read_parameter(name).size for name in shapes)
    assert ops["update", "gradient_norm"]["bytes"] == 2 * 4 * elements
    assert ops["update", "optimizer"]["bytes"] == 2 * 7 * 4 * elements
    assert "the mean of 2 steps" in profiled.format_profile()


def test_time_outside_the_ops_goes_to_whoever_took_it(profiled):
    def slow_loss(seen):
        time.sleep(0.02)
        return cross_entropy(seen)

    profiled.set_loss(slow_loss)
    take_step(profiled)
    profiled.wait()
    time.sleep(0.03)
    take_step(profiled)
    ops = by_op(profiled)
    assert ops["fwd_bwd", "the rest"]["seconds"] >= 0.02
    assert ops["idle", "waiting for the caller"]["seconds"] >= 0.03


def test_it_goes_on_after_a_failure_and_after_a_trace(profiled):
    take_step(profiled)
    profiled.set_loss(lambda seen: 1 / 0)
    with pytest.raises(weft.CallbackError):
        take_step(profiled)
        profiled.wait()
    profiled.set_loss(None)
    profiled.write_trace("deep/trace.json")
    take_step(profiled)
    profiled.write_trace("deep/trace.json")
    events = json.loads(Path("deep/trace.json").read_text())["traceEvents"]
    assert [event["args"]["step"] for event in events if event["name"] == "step"] == [1, 2]
    profile = profiled.get_profile()
    assert sum(op["seconds"] for op in profile["ops"]) == pytest.approx(profile["seconds"])
    assert [path.name for path in Path("deep").iterdir()] == ["trace.json"]


def test_refusals(engine, profiled):
    for call in (engine.get_profile, engine.format_profile, lambda: engine.write_trace("t.json")):
        with pytest.raises(weft.StateError, match=r"run\.profile=true"):
            call()
    with pytest.raises(weft.ArgumentError, match=r"a path, or run\.dir"):
        profiled.write_trace()
    assert profiled.get_profile()["ops"] == []
