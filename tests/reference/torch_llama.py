"""The other side of every comparison: a Llama in transformers, trained by PyTorch.

A row is what `weft data` prints: a dict of `input_ids`, `targets` and `segment_ids`. Each document
of a row is run alone here, so the reference has no packing or masking of its own to get wrong.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import torch
import transformers

NO_TARGET = -100
IS_VERSION_4 = transformers.__version__.startswith("4.")

SMALL = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)  # these models are too small to gain from more


def for_this_version(config):
    """Transformers 4 would keep `rope_parameters` in its config and compute without them."""
    if not IS_VERSION_4 or "rope_parameters" not in config:
        return config
    config = dict(config)
    rope = dict(config.pop("rope_parameters"))
    if "sliding_attention" in rope:
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = dict(rope["full_attention"])
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if rope["rope_type"] == "longrope":
        rope["type"] = rope.pop("rope_type")
    return config | {"rope_scaling": None if rope.get("rope_type") == "default" else rope}


def random_llama(seed=0, **config):
    """A model whose weights are large enough for a wrong mask or rotation to move its loss.

    With transformers' own initialisation, attention is nearly uniform and every norm weight is 1.
    """
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**for_this_version(SMALL | config))
    )
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 1:
                weight.normal_(1, 0.2, generator=generator)
            else:
                gain = 1.5 if "q_proj" in name or "k_proj" in name else 1
                weight.normal_(0, gain / weight.shape[1] ** 0.5, generator=generator)
    return model


def make_llama(folder, seed=0, **config):
    """Saves `random_llama` as a Hugging Face folder, and returns that."""
    random_llama(seed, **config).save_pretrained(folder)
    return Path(folder)


def load_llama(folder):
    """Loads a folder in fp32, and fails if transformers had to skip or invent any tensor."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def write_documents(path, lengths, vocab_size=SMALL["vocab_size"], seed=0):
    """Writes random documents of these lengths as `input_ids` records, and returns their ids."""
    generator = np.random.default_rng(seed)
    documents = [generator.integers(vocab_size, size=length).tolist() for length in lengths]
    Path(path).write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in documents))
    return documents


def read_rows(weft, *settings):
    """The first epoch's rows, in the order that training takes them."""
    return [json.loads(line) for line in weft("data", *settings).stdout.splitlines()]


def read_evaluation(weft, *settings):
    return json.loads(weft("eval", *settings).stdout)


def read_metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def in_batches(rows, batch_size):
    return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]


def pieces(rows):
    """Yields the (ids, targets) of each document, or piece of one, in these rows."""
    for row in rows:
        positions = zip(row["segment_ids"], row["input_ids"], row["targets"], strict=True)
        for segment, members in itertools.groupby(positions, key=lambda position: position[0]):
            if segment != 0:
                _, ids, targets = zip(*members, strict=True)
                yield torch.tensor(ids), torch.tensor(targets)


def target_logprobs(model, rows):
    """The log-probability of every target in these rows, in order, as one vector."""
    logprobs = []
    for ids, targets in pieces(rows):
        logits = model(input_ids=ids[None], use_cache=False).logits[0]
        # With AVX2, PyTorch's fp32 sum over a real vocabulary is itself 1e-5 too low.
        losses = torch.nn.functional.cross_entropy(logits.double(), targets, reduction="none")
        logprobs.append(-losses[targets != NO_TARGET].to(logits.dtype))
    return torch.cat(logprobs)


def evaluate(model, rows):
    """The `loss` and `tokens` that `weft eval` should print."""
    with torch.no_grad():
        logprobs = target_logprobs(model, rows)
    return {"loss": -logprobs.double().mean().item(), "tokens": len(logprobs)}


def gradients(model, rows):
    """The gradient of the mean loss, by parameter name, as NumPy arrays."""
    names, weights = zip(*model.named_parameters(), strict=True)
    values = torch.autograd.grad(-target_logprobs(model, rows).mean(), weights)
    return {name: value.numpy() for name, value in zip(names, values, strict=True)}


def train(
    model,
    batches,
    rates,
    *,
    name="adamw",
    beta1=0.9,
    beta2=0.95,
    eps=1e-8,
    weight_decay=0.0,
    grad_clip=0.0,
):
    """Takes one step per batch of rows, at its rate, and returns what metrics.jsonl should hold.

    The keywords are Weft's `optimizer.*` settings. Their defaults need not be Weft's.
    """
    weights = list(model.parameters())
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = {
        "adamw": lambda: torch.optim.AdamW(groups, betas=(beta1, beta2), eps=eps),
        "sgd": lambda: torch.optim.SGD(groups),
    }[name]()
    history = []
    for step, (rows, rate) in enumerate(zip(batches, rates, strict=True), start=1):
        optimizer.zero_grad()
        logprobs = target_logprobs(model, rows)
        loss = -logprobs.mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights, grad_clip or float("inf"))
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        measured = {"loss": loss.item(), "grad_norm": norm.item(), "tokens": len(logprobs)}
        history.append({"step": step, "lr": rate, **measured})
    return history


def weights_of(model):
    """A copy of the parameters, by name, as NumPy arrays."""
    return {name: weight.detach().numpy().copy() for name, weight in model.named_parameters()}


def assert_same_history(actual, expected):
    def column(history, key):
        return [step[key] for step in history]

    for key in ("step", "tokens"):
        assert column(actual, key) == column(expected, key), key
    for key, rtol, atol in (("lr", 1e-6, 1e-12), ("loss", 0, 1e-4), ("grad_norm", 1e-3, 0)):
        np.testing.assert_allclose(
            column(actual, key), column(expected, key), rtol, atol, equal_nan=False, err_msg=key
        )


def assert_same_tensors(actual, expected, tolerance, origin=None):
    """Each tensor's error, in norm, is within `tolerance` of the expected tensor's own norm.

    For trained weights pass the starting ones as `origin`: the error is then measured against the
    distance trained, beside which the weights themselves are large enough to hide anything.
    """
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].shape == tensor.shape, name
        error = np.linalg.norm(actual[name] - tensor)
        size = np.linalg.norm(tensor - origin[name] if origin else tensor)
        assert error <= tolerance * size, f"{name} is off by {error:.3g} in {size:.3g}"


def assert_same_evaluation(actual, expected, tolerance=1e-5):
    assert actual["tokens"] == expected["tokens"]
    assert abs(actual["loss"] - expected["loss"]) <= tolerance, (actual, expected)
