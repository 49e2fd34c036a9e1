"""The peer: transformers on PyTorch. A benchmark starts it and says when to take its turn.

It prints one JSON line that describes it, then takes a step and prints that step's metrics for
each line of its input. The line "last" ends a turn.
"""

import argparse
import itertools
import json
import os
import re
import resource
import sys
import time
from pathlib import Path

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from workloads import ADAMW, GPU_WORKLOADS, WORKLOADS, Workload

BLAS_NAMES = {"mkl": "MKL", "open": "OpenBLAS"}


def describe() -> dict[str, str]:
    found = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    blas = found[1] if found else "an unknown BLAS"
    return {
        "blas": BLAS_NAMES.get(blas, blas),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "versions": f"PyTorch {torch.__version__}, transformers {transformers.__version__}",
    }


def read_batches(folder: Path, workload: Workload) -> list[dict[str, torch.Tensor]]:
    lines = (folder / "data.jsonl").read_text().splitlines()
    documents = torch.tensor([json.loads(line)["input_ids"] for line in lines])
    positions = torch.arange(workload.row_length) % workload.document_length
    batches = []
    for ids in documents.view(-1, workload.rows, workload.row_length):
        batch = {"input_ids": ids, "labels": ids.masked_fill(positions == 0, -100)}
        if workload.document_length < workload.row_length:
            # Positions that restart are how transformers is told to keep documents apart.
            batch["position_ids"] = positions.expand_as(ids)
        batches.append(batch)
    return batches


def choose_attention(workload: Workload) -> str:
    """Compiled, "sdpa" is always given a mask, which slows it, and on a GPU rules out flash.

    Under a name that transformers makes no mask for, the same function is simply causal.
    """
    if workload.document_length < workload.row_length:
        return "sdpa"
    transformers.AttentionInterface.register("causal", sdpa_attention_forward)
    return "causal"


def make_optimizer(weights: list[torch.Tensor]) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1]},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(
        groups,
        lr=ADAMW["lr"],
        betas=(ADAMW["beta1"], ADAMW["beta2"]),
        eps=ADAMW["eps"],
        weight_decay=ADAMW["weight_decay"],
        fused=True,
    )


def make_ddp(model: transformers.PreTrainedModel, compiled: bool) -> torch.nn.Module:
    inner = torch.compile(model, dynamic=False) if compiled else model
    return torch.nn.parallel.DistributedDataParallel(
        inner, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
    )


def make_fsdp2(model: transformers.PreTrainedModel, compiled: bool) -> torch.nn.Module:
    """It keeps gathered weights, which is faster. Its hooks must stay outside what is compiled."""
    from torch.distributed.fsdp import fully_shard

    if compiled:
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    for layer in model.model.layers:
        if compiled:
            layer.forward = torch.compile(layer.forward, dynamic=False)
        fully_shard(layer, reshard_after_forward=False)
    return fully_shard(model, reshard_after_forward=False)


PARALLEL = {"ddp": make_ddp, "fsdp2": make_fsdp2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS | GPU_WORKLOADS)
    parser.add_argument("folder", type=Path, help="holds config.json and data.jsonl")
    parser.add_argument("mode", choices=["eager", "compiled"])
    parser.add_argument("--experts", help="one of transformers' experts implementations")
    parser.add_argument("--parallel", choices=PARALLEL, help="as rank $RANK of $WORLD_SIZE")
    parser.add_argument("--meet-at", type=Path, help="a new file, the same for every rank")
    arguments = parser.parse_args()
    workload = (WORKLOADS | GPU_WORKLOADS)[arguments.workload]
    device = "cuda" if arguments.workload in GPU_WORKLOADS else "cpu"

    # Gloo greets on standard output, so the reports go to a copy of it.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(arguments.folder)
    model = transformers.AutoModelForCausalLM.from_config(
        config,
        attn_implementation=choose_attention(workload),
        experts_implementation=arguments.experts,
    ).to(device)
    compiled, own_rows = arguments.mode == "compiled", slice(None)
    if arguments.parallel:
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        meeting = arguments.meet_at.as_uri()
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
        model, own_rows = PARALLEL[arguments.parallel](model, compiled), slice(rank, None, ranks)
    elif compiled:
        model = torch.compile(model, dynamic=False)
    weights = list(model.train().parameters())
    optimizer = make_optimizer(weights)
    batches = read_batches(arguments.folder, workload)
    print(json.dumps(describe()), file=reports, flush=True)

    for line, batch in zip(sys.stdin, itertools.cycle(batches)):
        own = {name: rows[own_rows].contiguous().to(device) for name, rows in batch.items()}
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(**own, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, ADAMW["grad_clip"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()
        metrics = {
            "step_seconds": time.perf_counter() - start,
            "loss": loss.item(),
            "tokens": int((batch["labels"][:, 1:] != -100).sum()),
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        if device == "cuda" and line == "last\n":
            torch.cuda.empty_cache()  # the other trainer needs the room
        print(json.dumps(metrics), file=reports, flush=True)


if __name__ == "__main__":
    main()
