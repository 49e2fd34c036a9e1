"""GRPO against its formula in PyTorch. Under plain SGD, the distance that the weights move is the
gradient itself."""

import copy
import json
import sys
from pathlib import Path

import pytest
import torch
import torch_llama as reference
from safetensors.numpy import load_file

import weft

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from stand_in_worker import stand_in_worker

VOCABULARY, GROUP, RATE, STEPS = 40, 5, 0.3, 6
DEFAULTS = {
    "temperature": 1,
    "scale_advantages": True,
    "beta": 0,
    "iterations": 1,
    "clip_low": 0.2,
    "clip_high": 0.2,
    "importance_cap": 2,
}


def reward_of(rollout):
    """Some are missing, and the first group's are all equal."""
    total = sum(rollout.completion_ids)
    return None if total % 7 == 0 else 0.35 if rollout.group == 0 else total % 5 / 4


def train(options, extra=None):
    """Returns each batch's rollouts."""
    reference.make_llama("model", vocab_size=VOCABULARY, eos_token_id=[1, 2, 3, 4, 5])
    prompts = ([6 + (i * j) % 30 for j in range(1 + i % 9)] for i in range(30))
    Path("prompts.jsonl").write_text("".join(json.dumps({"input_ids": p}) + "\n" for p in prompts))
    batches = []
    settings = {
        "run.dir": "run",
        "model.path": "model",
        "data": {"path": "prompts.jsonl", "seq_len": 40},
        "train": {"objective": "grpo", "steps": STEPS, "batch_size": 4, "micro_batch_size": 2},
        "grpo": {"group_size": GROUP, "max_tokens": 9, **options},
        "optimizer": {"name": "sgd", "lr": RATE, "weight_decay": 0, "grad_clip": 0},
        "optimizer.schedule": "constant",
    }
    weft.train(settings, extra or {}, reward=lambda r: batches.append(r) or map(reward_of, r))
    return batches


def logprobs_of(model, rollouts, temperature):
    """Of every completion's tokens, end to end."""
    scores = []
    for rollout in rollouts:
        ids = torch.tensor(rollout.prompt_ids + rollout.completion_ids)
        start = len(rollout.prompt_ids)
        logits = model(input_ids=ids[None], use_cache=False).logits[0, start - 1 : -1]
        scores.append((logits / temperature).log_softmax(-1).gather(1, ids[start:, None])[:, 0])
    return torch.cat(scores)


def advantages_of(rollouts, scaled):
    """For each token."""
    advantages = []
    for rollout in rollouts:
        peers = [reward_of(other) for other in rollouts if other.group == rollout.group]
        rewards = torch.tensor(peers, dtype=torch.float64)
        scale = rewards.std() + 1e-6 if scaled and len(peers) > 1 else 1
        advantage = (reward_of(rollout) - rewards.mean()) / scale
        advantages += [advantage.item()] * len(rollout.completion_ids)
    return torch.tensor(advantages)


def check_run(batches, options, sampler_scores=None):
    """Returns the run's metrics."""
    o = DEFAULTS | options
    model = reference.load_llama("model")
    frozen, origin = copy.deepcopy(model), reference.weights_of(model)
    sgd = torch.optim.SGD(model.parameters(), RATE)
    history = reference.read_metrics("run")
    assert len(history) == STEPS
    for step, logged in enumerate(history):
        rollouts = [r for r in batches[step // o["iterations"]] if reward_of(r) is not None]
        logprobs = logprobs_of(model, rollouts, o["temperature"])
        if step % o["iterations"] == 0:
            old = logprobs.detach()
        sampled = sampler_scores(rollouts) if sampler_scores else old
        weight = (old - sampled).exp().clamp(max=o["importance_cap"]) if o["importance_cap"] else 1
        advantage = advantages_of(rollouts, o["scale_advantages"])
        ratio = (logprobs - old).exp()
        held = ratio.clamp(1 - o["clip_low"], 1 + o["clip_high"])
        shortfall = logprobs_of(frozen, rollouts, o["temperature"]).detach() - logprobs
        kl = (shortfall.exp() - shortfall - 1).mean()
        loss = -(weight * torch.min(ratio * advantage, held * advantage)).mean() + o["beta"] * kl
        sgd.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), float("inf"))
        sgd.step()
        assert logged["tokens"] == len(logprobs)
        assert logged["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert logged["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
        moved = logprobs.double() - sampled
        reported = kl if o["beta"] else (moved.exp() - moved - 1).mean()
        assert logged["kl"] == pytest.approx(reported.item(), rel=1e-5, abs=1e-5)
        clipped = (held * advantage < ratio * advantage).float().mean().item()
        assert logged["clipped_share"] == pytest.approx(clipped)
    trained = load_file("run/model/model.safetensors")
    reference.assert_same_tensors(trained, reference.weights_of(model), 1e-4, origin)
    return history


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6, "top_p": 0.8, "scale_advantages": False, "beta": 0.3},
        {"temperature": 1.5, "iterations": 3, "clip_low": 0.05, "clip_high": 0.15, "beta": 0.1},
    ],
)
def test_grpo_follows_its_formula(options):
    history = check_run(train(options), options)
    assert max(line["logprob_gap"] for line in history) == 0
    assert any(line["missing_rewards"] for line in history)
    assert any(line["clipped_share"] for line in history) == ("iterations" in options)


@pytest.mark.parametrize("cap", [1, 0])
def test_importance_weights_follow_their_formula(cap):
    scores = {}

    def keep(_, reply):
        for choice in reply["choices"]:
            scores[tuple(choice["token_ids"])] = choice["logprobs"]["token_logprobs"]

    def sampler_scores(rollouts):
        return torch.tensor([s for r in rollouts for s in scores[tuple(r.completion_ids)]])

    options = {"importance_cap": cap, "iterations": 2}
    with stand_in_worker("staged", VOCABULARY, keep) as address:
        batches = train(options, {"grpo.workers": address, "sync.dir": "staged"})
    history = check_run(batches, options, sampler_scores)
    assert all(0.1 < line["capped_share"] < 0.9 for line in history) == (cap > 0)
    assert history[0]["logprob_gap"] > 1  # a worker that scores otherwise does show
