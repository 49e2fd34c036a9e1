"""Mixtures of experts in transformers, and the routers' losses as docs/moe.md defines them."""

import itertools
import re

import torch
import torch_llama as reference
import transformers
from families import randomise

# The model type, and changes to torch_llama.SMALL.
MIXTURES = {
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 11}),
    "qwen3_moe": (
        "qwen3_moe",
        {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 20, "head_dim": 20},
    ),
    "qwen3_mixed": (
        "qwen3_moe",
        {
            "num_hidden_layers": 6,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 28,
            "norm_topk_prob": True,
            "tie_word_embeddings": True,
        },
    ),
}


def make_mixture(folder, name, fused=False, **changes):
    """Saves the model with a tensor for each expert or fused, and returns it as it is read back."""
    model_type, config = MIXTURES[name]
    config = transformers.AutoConfig.for_model(model_type, **(reference.SMALL | config | changes))
    model = randomise(transformers.AutoModelForCausalLM.from_config(config))
    model.save_pretrained(folder, save_original_format=not fused)
    return reference.load_llama(folder)


def by_expert(model, tensors):
    """From transformers 5's fused parameters to the tensors of a published folder."""
    is_mixtral = model.config.model_type == "mixtral"
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    result = {}
    for key, tensor in tensors.items():
        name = key.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else key
        fused = re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj", name)
        if not fused:
            result[name] = tensor
            continue
        parts = (down,) if fused[2] == "down" else (gate, up)
        for expert, matrix in enumerate(tensor):
            for part, rows in zip(
                parts, matrix.reshape(len(parts), -1, matrix.shape[1]), strict=True
            ):
                result[f"{fused[1]}.{expert}.{part}.weight"] = rows
    return result


def run_row(model, row):
    """Each document's log-probabilities, and the routers' logits as [layers, tokens, experts]."""
    logprobs, logits = [], []
    for ids, targets in reference.pieces([row]):
        output = model(input_ids=ids[None], use_cache=False, output_router_logits=True)
        losses = torch.nn.functional.cross_entropy(output.logits[0], targets, reduction="none")
        logprobs.append(-losses[targets != reference.NO_TARGET])
        logits.append(torch.stack(output.router_logits))
    return logprobs, torch.cat(logits, dim=1)


def losses(model, rows, per="token"):
    """What a step over `rows` should log. `per` says what counts once in the main loss."""
    top_k, sums, tallies = model.config.num_experts_per_tok, [], []
    for row in rows:
        documents, logits = run_row(model, row)
        _, tokens, experts = logits.shape
        if per == "token":
            scores = torch.cat(documents)
        else:
            scores = torch.stack([document.mean() for document in documents if len(document)])
        tally = torch.nn.functional.one_hot(logits.topk(top_k).indices, experts).sum((1, 2))
        balance = experts * (tally / tokens * logits.softmax(-1).mean(1)).sum(-1).mean()
        z = logits.logsumexp(-1).square().mean()
        weight = torch.tensor(float(len(scores)))
        sums.append(torch.stack([weight, -scores.sum(), weight * balance, weight * z]))
        tallies.append(tally)
    weight, *totals = torch.stack(sums).sum(0)
    load = sum(tallies) / sum(tallies).double().mean()
    values = itertools.chain((total / weight for total in totals), (load.max(), load.min()))
    names = ("loss", "balance_loss", "z_loss", "expert_load_max", "expert_load_min")
    return dict(zip(names, values, strict=True))


def gradients(model, loss):
    names, weights = zip(*model.named_parameters(), strict=True)
    values = (value.numpy() for value in torch.autograd.grad(loss, weights))
    return by_expert(model, dict(zip(names, values, strict=True)))
