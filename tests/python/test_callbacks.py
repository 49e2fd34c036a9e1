"""Losses, adapters and other functions written in Python, and what happens when they fail."""

import dataclasses
import gc

import numpy as np
import pytest
from harness import cross_entropy
from small_model import NORM, assert_as_new, random_batch, take_step

import weft


def failing(error):
    def function(*_):
        raise error

    return function


def test_a_loss_sees_the_batch_and_may_keep_it(engine):
    kept = []
    engine.set_loss(lambda seen: kept.append(seen) or cross_entropy(seen), entropy=True)
    gc.collect()
    batch = weft.Batch([[5, 6, 7, 8]], segment_ids=[[1, 1, 2, 2]], arrays={"w": [[1, 2, 3, 4]]})
    scores = engine.score(batch, entropy=True)
    engine.fwd_bwd(batch)
    engine.update()
    take_step(engine)
    engine.eval_step(random_batch())
    engine.close()

    seen = kept[0]
    assert seen.batch.targets.tolist() == [[6, -100, 8, -100]]
    assert seen.has_target.tolist() == [[True, False, True, False]]
    assert seen.batch.arrays["w"].tolist() == [[1, 2, 3, 4]]
    for name in ("logprobs", "logsumexp", "entropy"):
        np.testing.assert_array_equal(getattr(seen, name), getattr(scores, name))
    assert [(seen.step, seen.training) for seen in kept] == [(1, True), (2, True), (3, False)]


def test_an_exception_in_a_loss_comes_back_once_with_its_cause(engine, settings):
    original = KeyError("advantages")
    engine.set_loss(failing(original))
    engine.fwd_bwd(random_batch())
    with pytest.raises(weft.CallbackError, match=r"step 1\b.*KeyError: 'advantages'") as caught:
        engine.wait()
    assert caught.value.__cause__ is original
    assert (engine.progress.step, engine.progress.micro_step) == (0, 0)
    assert_as_new(engine, settings)


def test_a_failure_keeps_the_micro_batches_before_it(engine):
    engine.set_loss(lambda seen: cross_entropy(seen) if len(seen.batch) == 4 else None)
    engine.fwd_bwd(random_batch())
    gradient = engine.read_gradient(NORM)
    with pytest.raises(weft.CallbackError, match=r"must return a weft\.LossOutput"):
        engine.fwd_bwd(random_batch(rows=1))
        for _ in range(10):  # more than the queue holds
            take_step(engine)
    assert (engine.progress.step, engine.progress.micro_step) == (0, 1)
    np.testing.assert_array_equal(engine.read_gradient(NORM), gradient)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"d_logprobs": None}, "no derivative"),
        ({"d_logprobs": np.zeros(12)}, r"d_logprobs has the shape \(12,\)"),
        ({"d_logprobs": np.ones((4, 12))}, "target"),
        ({"d_entropy": np.zeros((4, 12))}, "entropy=True"),
        ({"sum": "3"}, "sum must be a real number"),
        ({"weight": -1}, "weight"),
        ({"metrics": {"name": None}}, "'name' must be a real number"),
    ],
)
def test_a_malformed_result_is_named(engine, settings, fault, message):
    engine.set_loss(lambda seen: dataclasses.replace(cross_entropy(seen), **fault))
    engine.fwd_bwd(random_batch())
    with pytest.raises(weft.WeftError, match=message):
        engine.wait()
    assert_as_new(engine, settings)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_a_request_to_stop_passes_through_as_itself(engine, error):
    engine.set_loss(failing(error()))
    engine.fwd_bwd(random_batch())
    with pytest.raises(error):
        engine.wait()


def test_close_raises_a_failure_that_nobody_heard(engine):
    engine.set_loss(failing(ZeroDivisionError()))
    engine.fwd_bwd(random_batch())
    with pytest.raises(weft.CallbackError) as caught:
        engine.close()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_leaving_a_block_keeps_its_own_exception_and_logs_the_other(settings, caplog):
    with pytest.raises(KeyboardInterrupt), weft.Engine(settings) as engine:
        engine.set_loss(failing(ZeroDivisionError()))
        engine.fwd_bwd(random_batch())
        raise KeyboardInterrupt
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("use", [weft.Engine.wait, weft.Engine.close, lambda e: e.progress])
def test_a_callback_that_uses_its_engine_is_refused(engine, settings, use):
    engine.set_loss(lambda _: use(engine))
    engine.fwd_bwd(random_batch())
    with pytest.raises(weft.CallbackError, match="from inside its own callback"):
        engine.wait()
    with pytest.raises(weft.CallbackError) as caught:
        engine.generate([[1]], max_tokens=3, on_token=lambda *_: use(engine))
    assert isinstance(caught.value.__cause__, weft.StateError)
    assert_as_new(engine, settings)


def test_a_loss_may_use_another_engine(engine, settings):
    with weft.Engine(settings) as reference:

        def drift(seen):
            gap = np.abs(seen.logprobs - reference.score(seen.batch).logprobs).max()
            return dataclasses.replace(cross_entropy(seen), metrics={"drift": gap})

        engine.set_loss(drift)
        take_step(engine)
        take_step(engine)
        assert [step["drift"] > 0 for step in engine.get_metrics()] == [False, True]


def test_a_refused_loss_leaves_the_last_one(engine):
    engine.set_loss(cross_entropy)
    for loss, options in ((weft.CrossEntropy(per="row"), {}), (None, {"temperature": 0})):
        with pytest.raises(weft.ArgumentError):
            engine.set_loss(loss, **options)
    take_step(engine)
    assert "logprob" in engine.get_metrics()[0]


def test_an_adapter_turns_payloads_into_batches(engine, settings):
    with pytest.raises(TypeError, match="set a payload adapter"):
        engine.fwd_bwd({"seed": 3})
    engine.set_payload_adapter(lambda payload: random_batch(payload["seed"]))
    engine.fwd_bwd({"seed": 3})
    adapted = engine.read_gradient(NORM)
    engine.discard()
    engine.fwd_bwd(random_batch(3))
    np.testing.assert_array_equal(adapted, engine.read_gradient(NORM))
    engine.discard()

    with pytest.raises(weft.CallbackError, match="adapter") as caught:
        engine.eval_step({})
    assert isinstance(caught.value.__cause__, KeyError)
    assert_as_new(engine, settings)
