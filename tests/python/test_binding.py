"""The engine through Python: settings, steps, metrics, parameters, checkpoints, generation."""

import json
import logging
import math
from pathlib import Path

import numpy as np
import pytest
from harness import cross_entropy, read_metrics
from small_model import NORM, assert_as_new, random_batch, take_step, weights

import weft


def test_settings_come_nested_dotted_or_from_yaml_and_the_last_wins(settings):
    Path("a.yaml").write_text("optimizer:\n  beta1: 0.5\n  beta2: 0.5\n  weight_decay: 0.5\n")
    nested = {
        "optimizer": {"beta2": np.float64(0.75), "eps": 1e-7, "weight_decay": None},
        "model": {"compile": ["fuse"]},
        "data.shuffle": False,
        "train.seed": np.int64(2**62 + 1),
    }
    with weft.Engine(settings, "a.yaml", nested) as engine, weft.Engine(settings) as plain:
        resolved, defaults = engine.settings, plain.settings
    assert (resolved["optimizer.beta1"], resolved["optimizer.beta2"]) == ("0.5", "0.75")
    assert float(resolved["optimizer.eps"]) == 1e-7
    assert resolved["optimizer.weight_decay"] == defaults["optimizer.weight_decay"]
    assert (resolved["model.compile"], resolved["data.shuffle"]) == ("[fuse]", "false")
    assert resolved["train.seed"] == str(2**62 + 1)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"optimizer": {"lrr": 1}}, weft.SettingsError, r"optimizer\.lr\b"),
        ({"train.steps": 1.5}, weft.SettingsError, "train.steps"),
        ({"run.dir": b"bytes"}, weft.SettingsError, "run.dir cannot be a bytes"),
        ({"run.dir": "cut\0short"}, weft.ArgumentError, "NUL"),
        ("missing.yaml", weft.WeftError, "missing.yaml"),
        ({"model.path": "./missing"}, weft.WeftError, "missing"),
    ],
)
def test_bad_settings_are_named(source, error, message):
    with pytest.raises(error, match=message):
        weft.Engine(source)


def test_the_engine_describes_itself(engine):
    engine.compile(3, 7)
    assert (engine.info.rows, engine.info.row_length) == (3, 7)
    model = engine.model
    assert (model.family, model.vocab_size, model.end_ids) == ("llama", 300, (0,))
    assert model.parameters == sum(map(math.prod, engine.parameters.values()))
    assert engine.parameters["model.layers.1.mlp.down_proj.weight"] == (32, 48)
    with pytest.raises(weft.ArgumentError, match="does not fit"):
        engine.compile(2**64 + 3, 7)


def test_training_lowers_the_loss_and_reports_each_step(engine):
    for _ in range(10):
        take_step(engine)
    engine.fwd_bwd(random_batch())
    assert (engine.progress.step, engine.progress.micro_step) == (10, 1)
    steps = engine.get_metrics(clear=True)
    assert json.dumps([step["step"] for step in steps]) == str(list(range(1, 11)))
    assert steps[0]["tokens"] == 4 * 11
    assert steps[-1]["loss"] < steps[0]["loss"] - 1
    assert engine.get_metrics() == []


def test_a_given_rate_replaces_the_schedule_even_at_zero(engine):
    before = weights(engine)
    engine.fwd_bwd(random_batch())
    engine.update(learning_rate=0)
    assert weights(engine) == before
    engine.fwd_bwd(random_batch())
    engine.update(learning_rate=0.125)
    assert weights(engine) != before
    assert [step["lr"] for step in engine.get_metrics()] == [0, 0.125]


def test_recorded_metrics_reduce_over_the_step(settings, tmp_path):
    with weft.Engine(settings, {"run.dir": tmp_path / "run"}) as engine:
        for value, count in ((2, 1), (8, 3), (5, 1)):
            engine.fwd_bwd(random_batch())
            kinds = {"sum": weft.Sum, "min": weft.Min, "max": weft.Max, "last": weft.Last}
            engine.record({name: kind(value) for name, kind in kinds.items()})
            engine.record({"mean": weft.Mean(value, count), "bare": np.float32(value)})
        engine.record({"empty": weft.Mean(0, 0), "récompense": math.inf})
        with pytest.raises(TypeError, match="'text' must be a real number"):
            engine.record({"text": "1"})
        engine.update()
        (step,) = engine.get_metrics()
    expected = {"sum": 15, "min": 2, "max": 8, "last": 5, "mean": 3, "bare": 5, "empty": 0}
    assert step.items() >= {**expected, "récompense": math.inf}.items()
    assert read_metrics(tmp_path / "run")[0].items() >= {**expected, "récompense": None}.items()


def test_evaluation_weighs_by_tokens_and_touches_no_gradient(engine):
    take_step(engine)
    engine.fwd_bwd(random_batch(1))
    gradient = engine.read_gradient(NORM)
    batches = random_batch(2, rows=1, length=2), random_batch(3)
    for batch in batches:
        engine.eval_step(batch)
    result = engine.eval_finish(prefix="held_")
    total = sum(engine.score(batch).logprobs.sum(dtype=np.float64) for batch in batches)
    assert result == {"loss": pytest.approx(-total / 45, rel=1e-6), "tokens": 45}
    assert engine.get_metrics()[-1]["held_loss"] == result["loss"]
    np.testing.assert_array_equal(engine.read_gradient(NORM), gradient)


def test_parameters_are_read_and_written_by_name(engine):
    values = np.random.default_rng(0).normal(size=(300, 32)).astype(np.float32)
    engine.write_parameter("lm_head.weight", np.asfortranarray(values))
    np.testing.assert_array_equal(engine.read_parameter("model.embed_tokens.weight"), values)
    with pytest.raises(weft.ArgumentError, match=r"\(32, 300\), and must have \(300, 32\)"):
        engine.write_parameter("lm_head.weight", values.T)
    with pytest.raises(weft.NotFoundError, match="nonesuch"):
        engine.read_parameter("nonesuch")


def test_calls_out_of_order_leave_the_engine_usable(engine, settings):
    for call in (engine.update, engine.eval_finish, lambda: engine.read_gradient(NORM)):
        with pytest.raises(weft.StateError):
            call()
    for call in (engine.save, engine.restore):  # with no run.dir
        with pytest.raises(weft.WeftError, match=r"run\.dir"):
            call()
    assert_as_new(engine, settings)


def test_two_engines_interleaved_train_as_each_does_alone(settings):
    seeds = [{"train.seed": seed} for seed in (1, 2)]
    with weft.Engine(settings, seeds[0]) as first, weft.Engine(settings, seeds[1]) as second:
        for step in range(3):
            take_step(first, step)
            take_step(second, step)
        together = [weights(first), weights(second)]
    assert together[0] != together[1]
    for seed, expected in zip(seeds, together, strict=True):
        with weft.Engine(settings, seed) as alone:
            for step in range(3):
                take_step(alone, step)
            assert weights(alone) == expected


def test_a_folder_has_one_engine_at_a_time(settings):
    with weft.Engine(settings, {"run.dir": "run"}), pytest.raises(weft.BusyError, match="run"):
        weft.Engine(settings, {"run.dir": "run"})


def test_a_checkpoint_between_micro_batches_resumes_exactly(engine, settings):
    def finish(engine):
        engine.fwd_bwd(random_batch(2, rows=3))
        engine.update()
        take_step(engine, 3)
        names = "step", "loss", "grad_norm", "tokens", "logprob", "least_logprob", "mine"
        steps = [[step.get(name) for name in names] for step in engine.get_metrics()[-2:]]
        return steps, weights(engine)

    engine.set_loss(cross_entropy)
    take_step(engine)
    engine.fwd_bwd(random_batch(1, rows=2))
    engine.record({"mine": 3})
    engine.save("saved")
    expected = finish(engine)
    engine.wait()
    with weft.Engine(settings) as resumed:
        resumed.set_loss(cross_entropy)
        assert resumed.restore("saved") is None
        assert (resumed.progress.step, resumed.progress.micro_step) == (1, 1)
        assert finish(resumed) == expected
    assert expected[0][0][-1] == 3


@pytest.mark.parametrize(
    "metadata", [0, "", "é\0\U0001f9f5", [1.5, None], {"rng": {"state": 2**127 + 1}}, False]
)
def test_metadata_is_any_json_value(engine, metadata):
    engine.save("saved", metadata=metadata)
    restored = engine.restore("saved")
    assert (restored, type(restored)) == (metadata, type(metadata))


@pytest.mark.parametrize("metadata", [math.nan, {1, 2}, np.arange(2)])
def test_other_metadata_is_refused_before_saving(engine, metadata):
    with pytest.raises(weft.ArgumentError, match="not a JSON value"):
        engine.save("saved", metadata=metadata)
    with pytest.raises(weft.NotFoundError):
        engine.restore("saved")


def test_a_damaged_checkpoint_is_reported_to_logging(engine, caplog):
    for step in (1, 2):
        take_step(engine)
        engine.save("saved", metadata=step, direct=True)
    damaged = max(Path("saved").glob("*/*.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert engine.restore("saved") == 1
    reports = [entry[:2] for entry in caplog.record_tuples if damaged.parent.name in entry[2]]
    assert ("weft", logging.WARNING) in reports


def test_an_export_opens_as_the_same_model(engine):
    take_step(engine)
    engine.export(Path("exported"))
    with weft.Engine({"model.path": "exported"}) as loaded:
        assert weights(loaded) == weights(engine)
        assert loaded.model.folder.samefile("exported")


def test_samples_carry_the_logprobs_that_scoring_gives(engine):
    prompts = [[5, 6, 7], np.array([8])]
    samples = engine.generate(prompts, max_tokens=6, temperature=0.7, seed=2**63, stop_ids=[])
    for prompt, sample in zip(prompts, samples, strict=True):
        assert (len(sample.ids), sample.stopped) == (6, False)
        scores = engine.score(weft.Batch([[*prompt, *sample.ids]]), temperature=0.7)
        np.testing.assert_allclose(sample.logprobs, scores.logprobs[0, -7:-1], atol=1e-5)


def test_generation_stops_by_id_or_by_callback(engine):
    (stopped,) = engine.generate([[5]], max_tokens=6, vocab_limit=1)
    assert (stopped.ids.tolist(), stopped.stopped) == ([0], True)
    (unstopped,) = engine.generate([[5]], max_tokens=6, vocab_limit=1, stop_ids=[])
    assert unstopped.ids.tolist() == [0] * 6
    (free,) = engine.generate([[5]], max_tokens=6, stop_ids=[])
    (cut,) = engine.generate([[5]], max_tokens=6, stop_ids=[free.ids[2]])
    assert (cut.ids.tolist(), cut.stopped) == (free.ids[:3].tolist(), True)

    seen = [[], []]

    def on_token(prompt, token):
        seen[prompt].append(token)
        return False if prompt == 0 and len(seen[0]) == 2 else None

    samples = engine.generate([[5], [6]], max_tokens=4, stop_ids=[], on_token=on_token)
    assert [sample.ids.tolist() for sample in samples] == seen
    assert list(map(len, seen)) == [2, 4]
