"""The engine, driven from Python, against PyTorch and transformers."""

import math

import harness
import numpy as np
import pytest
import torch
import torch_llama as reference

import weft

CLIP, ENTROPY_BONUS, Z_LOSS = 0.2, 0.3, 0.05
SEGMENTS = [
    [1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 0],
    [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1],
    [1, 1, 2, 3, 3, 3, 3, 0, 0, 0, 0],
]


def as_rows(batch):
    names = "input_ids", "targets", "segment_ids"
    return [{name: getattr(batch, name)[i].tolist() for name in names} for i in range(len(batch))]


def scheduled_rate(step):
    if step <= harness.WARMUP:
        return harness.RATE * step / harness.WARMUP
    done = (step - harness.WARMUP) / (harness.STEPS - harness.WARMUP)
    return harness.RATE * (0.1 + 0.9 * (1 + math.cos(math.pi * done)) / 2)


@pytest.mark.parametrize("scenario", harness.SCENARIOS)
def test_the_harness_runs_match_pytorch(scenario, tmp_path):
    """tests/python shows that the command and the C API give these runs' very bits."""
    settings = harness.make_settings(scenario, tmp_path)
    run = harness.through_python(settings, tmp_path / "run")
    with weft.Engine(settings) as untrained:
        untrained.export("start")
    model = reference.load_llama("start")
    origin = reference.weights_of(model)
    steps = range(1, harness.STEPS + 1)
    batches = [as_rows(batch) for batch in map(weft.Loader(settings).read, steps)]
    expected = reference.train(model, batches, map(scheduled_rate, steps), **harness.OPTIMIZER)

    history = reference.read_metrics(run)
    reference.assert_same_history(history, expected)
    trained = reference.weights_of(reference.load_llama(run / "model"))
    reference.assert_same_tensors(trained, reference.weights_of(model), 1e-3, origin)
    if scenario == "extra":
        held = [row for batch in weft.Loader(settings, split="eval") for row in as_rows(batch)]
        held_loss = reference.evaluate(model, held)["loss"]
        assert history[-1]["eval_loss"] == pytest.approx(held_loss, abs=1e-4)


@pytest.fixture(params=[False, True], ids=["untied", "tied"])
def folder(request):
    return reference.make_llama("llama", tie_word_embeddings=request.param)


@pytest.fixture
def model(folder):
    return reference.load_llama(folder)


@pytest.fixture
def engine(folder):
    with weft.Engine({"model.path": folder}) as engine:
        engine.compile(*np.shape(SEGMENTS))
        yield engine


@pytest.fixture
def batch():
    """Packed rows with padding, gaps among the targets, and a document that has none."""
    generator = np.random.default_rng(0)
    segments = np.array(SEGMENTS)
    ids, targets = generator.integers(reference.SMALL["vocab_size"], size=(2, *segments.shape))
    targets[segments == 0] = targets[1, :4] = targets[2, 2] = targets[0, 5] = weft.NO_TARGET
    arrays = {
        "weights": generator.uniform(0, 2, segments.shape),
        "advantages": generator.normal(size=segments.shape),
    }
    return weft.Batch(ids, targets=targets, segment_ids=segments, arrays=arrays)


def torch_scores(model, batch, temperature=1.0):
    """The log-probability, log-sum-exp and entropy at each target, in the batch's order."""
    pieces = list(reference.pieces(as_rows(batch)))
    logits = torch.cat([model(input_ids=ids[None]).logits[0] for ids, _ in pieces])
    targets = torch.cat([targets for _, targets in pieces])
    kept = targets != weft.NO_TARGET
    logits = logits[kept] / temperature
    policy = torch.distributions.Categorical(logits=logits)
    return policy.log_prob(targets[kept]), logits.logsumexp(-1), policy.entropy()


def at_targets(batch, values):
    return torch.tensor(values[batch.targets != weft.NO_TARGET])


def assert_same_step(engine, model, batch, loss):
    """The loss and every gradient, with the batch fed as two unequal micro-batches."""
    for call in (engine.eval_step, engine.fwd_bwd):
        call(batch[:1])
        call(batch[1:])
    assert engine.eval_finish()["loss"] == pytest.approx(loss.item(), abs=1e-5)
    loss.backward()
    expected = {name: weight.grad.numpy() for name, weight in model.named_parameters()}
    actual = {name: engine.read_gradient(name) for name in engine.parameters}
    reference.assert_same_tensors(actual, expected, 1e-4)
    engine.update()
    step = engine.get_metrics()[-1]
    assert step["loss"] == pytest.approx(loss.item(), abs=1e-5)
    return step


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_score_matches(engine, model, batch, temperature):
    scores = engine.score(batch, temperature=temperature, entropy=True)
    actual = scores.logprobs, scores.logsumexp, scores.entropy
    for ours, theirs in zip(actual, torch_scores(model, batch, temperature), strict=True):
        np.testing.assert_allclose(at_targets(batch, ours), theirs.detach(), rtol=0, atol=2e-5)
        assert not ours[batch.targets == weft.NO_TARGET].any()


@pytest.mark.parametrize("temperature", [1.0, 0.6])
@pytest.mark.parametrize("weights", [None, "weights"])
@pytest.mark.parametrize("per", ["token", "sample"])
def test_cross_entropies_match(engine, model, batch, per, weights, temperature):
    engine.set_loss(weft.CrossEntropy(per, weights), temperature=temperature)
    losses = -torch_scores(model, batch, temperature)[0]
    shares = at_targets(batch, batch.arrays[weights]) if weights else torch.ones_like(losses)
    documents = at_targets(batch, batch.segment_ids + 100 * np.arange(len(batch))[:, None])
    groups = [documents == d for d in documents.unique()] if per == "sample" else [slice(None)]
    total = sum((shares[group] * losses[group]).mean() for group in groups)
    assert_same_step(engine, model, batch, total / sum(shares[group].mean() for group in groups))


@pytest.mark.parametrize(
    ("temperature", "bonus", "z_loss"),
    [(1, 0, 0), (1, ENTROPY_BONUS, 0), (1, 0, Z_LOSS), (0.6, 0, 0), (0.6, ENTROPY_BONUS, Z_LOSS)],
)
def test_a_clipped_policy_gradient_matches(engine, model, batch, temperature, bonus, z_loss):
    def policy_gradient(seen):
        advantages = seen.batch.arrays["advantages"] * seen.has_target
        ratio = np.exp(seen.logprobs - seen.batch.arrays["old"])
        plain, clipped = ratio * advantages, np.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages
        losses = -np.minimum(plain, clipped) + z_loss * seen.logsumexp**2
        return weft.LossOutput(
            sum=losses.sum() - (bonus * seen.entropy.sum() if bonus else 0),
            weight=seen.has_target.sum(),
            d_logprobs=np.where(plain <= clipped, -plain, 0),
            d_logsumexp=2 * z_loss * seen.logsumexp,
            d_entropy=-bonus * seen.has_target if bonus else None,
            metrics={"clipped": weft.Mean((plain > clipped).sum(), seen.has_target.sum())},
        )

    drift = np.random.default_rng(1).normal(0, 0.4, batch.shape)
    batch.arrays["old"] = engine.score(batch, temperature=temperature).logprobs + drift
    engine.set_loss(policy_gradient, temperature=temperature, entropy=bool(bonus))

    logprobs, logsumexp, entropy = torch_scores(model, batch, temperature)
    advantages = at_targets(batch, batch.arrays["advantages"])
    ratio = (logprobs - at_targets(batch, batch.arrays["old"])).exp()
    plain, clipped = ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages
    loss = (-torch.minimum(plain, clipped) - bonus * entropy + z_loss * logsumexp**2).mean()
    step = assert_same_step(engine, model, batch, loss)
    assert 0 < step["clipped"] < 1
    assert step["clipped"] == pytest.approx((plain > clipped).double().mean().item())
