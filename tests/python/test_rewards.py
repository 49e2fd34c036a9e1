"""A Python function as the reward of train.objective=grpo."""

from pathlib import Path

import pytest

import weft

TASK = Path(__file__).parents[2] / "examples/grpo"
RUN = {
    "model.config": TASK / "config.json",
    "tokenizer.path": TASK,
    "data.path": TASK / "held-out.csv",
    "train.objective": "grpo",
    "train.steps": 3,
    "grpo.max_tokens": 1,
    "optimizer.lr": 0.01,
    "run.threads": 1,
}


def exact(rollouts):
    assert all(max(rollout.prompt[:-1]) == rollout.record["answer"] for rollout in rollouts)
    return [rollout.completion == rollout.answer for rollout in rollouts]


def weights(result):
    return (result.folder / "model/model.safetensors").read_bytes()


def test_a_function_that_fails_saves_the_run_and_then_matches_the_built_in_reward():
    def breaks(rollouts):
        return exact(rollouts) if rollouts[0].step < 3 else 1 / 0

    with pytest.raises(weft.CallbackError, match="step 3") as caught:
        weft.train(RUN, {"run.dir": "run"}, reward=breaks)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    steps = []
    resumed = weft.train(RUN, {"run.dir": "run"}, reward=exact, on_step=steps.append)
    assert [(step["step"], step["grad_norm"] > 0) for step in steps] == [(3, True)]
    assert weights(resumed) == weights(weft.train(RUN, {"reward.match": "exact"}))


def test_none_is_a_missing_reward():
    steps = []
    weft.train(RUN, reward=lambda rollouts: [None, *exact(rollouts[1:])], on_step=steps.append)
    assert [(step["missing_rewards"], step["tokens"]) for step in steps] == [(1, 63)] * 3


def test_a_function_that_does_not_fit_is_refused():
    with pytest.raises(weft.CallbackError, match="1 rewards for 64 rollouts"):
        weft.train(RUN, reward=lambda _: [1])
    with pytest.raises(weft.SettingsError, match="both decide the reward"):
        weft.train(RUN, {"reward.match": "exact"}, reward=exact)
    with pytest.raises(weft.SettingsError, match=r"needs train\.objective=grpo"):
        weft.train(RUN, {"train.objective": "lm", "grpo.max_tokens": None}, reward=exact)


def test_a_custom_loop_gets_the_records_and_amends_its_steps():
    with weft.Loader(RUN) as loader, weft.Engine(RUN) as engine:
        batch, records = loader.read(2), loader.records(2)
        assert [str(max(row[:6]) - 1) for row in batch.input_ids] == [r["answer"] for r in records]
        engine.fwd_bwd(weft.Batch(batch.input_ids[:1]))
        engine.update()
        engine.amend({"reward": 0.5}, "eval_")
        with pytest.raises(weft.ArgumentError, match="its own metric"):
            engine.amend({"loss": 0})
        assert [(line["step"], line["eval_reward"]) for line in engine.get_metrics()] == [(1, 0.5)]
    with pytest.raises(weft.StateError, match="grpo"):
        weft.Loader(RUN, {"train.objective": "lm", "data.path": "synthetic"}).records(1)
