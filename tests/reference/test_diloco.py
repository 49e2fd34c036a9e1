"""Islands take the steps that separate PyTorch models take under torch.optim.SGD's Nesterov."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torch_llama as reference
from llama_shapes import RAGGED

STEPS, EVERY, RATE, OUTER_RATE, MOMENTUM, CLIP = 11, 3, 2e-3, 0.7, 0.9, 1.0


def inner_step(model, optimizer, rows):
    optimizer.zero_grad()
    logprobs = reference.target_logprobs(model, rows)
    (-logprobs.mean()).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
    optimizer.step()
    return -logprobs.sum().item(), len(logprobs), norm.item()


def mean_weights(islands):
    each = zip(*(island.parameters() for island in islands), strict=True)
    return [torch.stack(weights).detach().mean(0) for weights in each]


def outer_step(model, optimizer, islands):
    for weight, mean in zip(model.parameters(), mean_weights(islands), strict=True):
        weight.grad = weight.detach() - mean
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()]).item()
    optimizer.step()
    for island in islands:
        island.load_state_dict(model.state_dict())
    return norm


def train(model, batches, count):
    """Leaves the mean of the islands in `model`, and returns what metrics.jsonl should hold."""
    islands = [copy.deepcopy(model) for _ in range(count)]
    inner = [
        torch.optim.AdamW(island.parameters(), RATE, (0.9, 0.95), weight_decay=0)
        for island in islands
    ]
    outer = torch.optim.SGD(model.parameters(), OUTER_RATE, MOMENTUM, nesterov=True)
    history = []
    for step, rows in enumerate(batches, start=1):
        results = [inner_step(islands[i], inner[i], rows[i::count]) for i in range(count)]
        loss, tokens, norms = np.sum(results, axis=0)
        line = {"step": step, "lr": RATE, "tokens": tokens}
        history.append(line | {"loss": loss / tokens, "grad_norm": norms / count})
        if step % EVERY == 0:
            history[-1]["outer_grad_norm"] = outer_step(model, outer, islands)
    for weight, mean in zip(model.parameters(), mean_weights(islands), strict=True):
        weight.data = mean
    return history


@pytest.mark.parametrize(("ranks", "islands"), [(3, 3), pytest.param(4, 2, marks=pytest.mark.slow)])
def test_adamw_inside_and_nesterov_outside(weft, mpirun, ranks, islands):
    model = reference.load_llama(reference.make_llama("start"))
    start = reference.weights_of(model)
    reference.write_documents("data.jsonl", RAGGED * 8, model.config.vocab_size)
    data = ["model.path=start", "data.path=data.jsonl", "data.seq_len=24", "data.shuffle=false"]
    batches = reference.in_batches(reference.read_rows(weft, *data), 5)
    assert len(batches) > STEPS
    expected = train(model, itertools.islice(batches, STEPS), islands)

    settings = {
        "train": {"steps": STEPS, "batch_size": 5, "micro_batch_size": 1},
        "optimizer": {"lr": RATE, "schedule": "constant", "warmup_steps": 0, "weight_decay": 0},
        "diloco": {"every": EVERY, "lr": OUTER_RATE, "momentum": MOMENTUM},
        "mesh": {"diloco": islands},
        "run": {"dir": "run", "threads": 1},
    }
    args = [f"{part}.{key}={value}" for part in settings for key, value in settings[part].items()]
    mpirun(ranks, weft.binary, "train", *data, *args, "optimizer.beta2=0.95")
    actual = reference.read_metrics("run")
    reference.assert_same_history(actual, expected)
    norms = [[line.get("outer_grad_norm", 0) for line in run] for run in (actual, expected)]
    np.testing.assert_allclose(*norms, rtol=1e-4)
    trained = reference.weights_of(reference.load_llama("run/model"))
    reference.assert_same_tensors(trained, reference.weights_of(model), 2e-3, origin=start)
