"""The peer: transformers on PyTorch. compare.py starts it and tells it when to take its turn.

It prints one JSON line that describes it, then takes a step and prints that step's metrics for
each line of its input.
"""

import argparse
import itertools
import json
import re
import resource
import sys
import time
from pathlib import Path

import torch
import transformers
from workloads import ADAMW, WORKLOADS, Workload

BLAS_NAMES = {"mkl": "MKL", "open": "OpenBLAS"}


def describe() -> dict[str, str]:
    found = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    blas = found[1] if found else "an unknown BLAS"
    return {
        "blas": BLAS_NAMES.get(blas, blas),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path, help="holds config.json and data.jsonl")
    parser.add_argument("mode", choices=["eager", "compiled"])
    arguments = parser.parse_args()
    workload = WORKLOADS[arguments.workload]

    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(arguments.folder)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    weights = list(model.train().parameters())
    optimizer = make_optimizer(weights)
    if arguments.mode == "compiled":
        model = torch.compile(model, dynamic=False)
    batches = read_batches(arguments.folder, workload)
    print(json.dumps(describe()), flush=True)

    for _, batch in zip(sys.stdin, itertools.cycle(batches)):
        start = time.perf_counter()
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, ADAMW["grad_clip"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        metrics = {
            "step_seconds": time.perf_counter() - start,
            "loss": loss.item(),
            "tokens": int((batch["labels"][:, 1:] != -100).sum()),
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        print(json.dumps(metrics), flush=True)


if __name__ == "__main__":
    main()
