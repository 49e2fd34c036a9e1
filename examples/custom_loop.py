"""Reinforcement learning with no data: a random model learns to count, from a reward alone."""

import numpy as np

import weft

DIGITS, SAMPLES, LENGTH, CLIP = 10, 32, 8, 0.2


def clipped_policy_gradient(seen: weft.LossInput) -> weft.LossOutput:
    advantages = seen.batch.arrays["advantages"]
    ratio = np.exp(seen.logprobs - seen.batch.arrays["old_logprobs"])
    plain = ratio * advantages
    clipped = np.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages
    return weft.LossOutput(
        sum=-np.minimum(plain, clipped).sum(),
        weight=ratio.size,
        d_logprobs=np.where(plain <= clipped, -plain, 0),
        metrics={"clipped": weft.Mean((plain > clipped).sum(), ratio.size)},
    )


def roll_out(engine: weft.Engine, seed: int) -> tuple[weft.Batch, float]:
    """Each digit that follows on from the one before it earns a reward of 1."""
    prompts = np.arange(SAMPLES).reshape(-1, 1) % DIGITS
    samples = engine.generate(
        prompts, max_tokens=LENGTH, seed=seed, stop_ids=[], vocab_limit=DIGITS
    )
    ids = np.hstack([prompts, np.stack([sample.ids for sample in samples])])
    inputs, targets = ids[:, :-1], ids[:, 1:]
    rewards = targets == (inputs + 1) % DIGITS
    arrays = {
        "advantages": rewards - rewards.mean(),
        "old_logprobs": np.stack([sample.logprobs for sample in samples]),
    }
    return weft.Batch(inputs, targets=targets, arrays=arrays), rewards.mean()


with weft.Engine({"model.preset": "micro", "optimizer.lr": 1e-3}) as engine:
    engine.compile(rows=SAMPLES, row_length=LENGTH)
    engine.set_loss(clipped_policy_gradient)
    for iteration in range(1, 41):
        batch, reward = roll_out(engine, seed=iteration)
        for _ in range(2):  # the second pass is off-policy, which is what the clipping is for
            engine.fwd_bwd(batch)
            engine.update()
        clipped = engine.get_metrics(clear=True)[-1]["clipped"]
        print(f"iteration {iteration}: reward {reward:.2f}, clipped {clipped:.2f}")
    counted = engine.generate([[0]], max_tokens=9, temperature=0, stop_ids=[], vocab_limit=DIGITS)
    print("after 0:", *counted[0].ids)
