"""The peer for sampling: transformers' `generate`. A benchmark starts it and gives it its turns.

It prints one JSON line that describes it. Then each line of its input is a request like those that
Weft gets, which it answers with the seconds that it took and the tokens that it made.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch
import transformers
from torch_peer import describe


def cache_prompts(model: transformers.PreTrainedModel, prompts: torch.Tensor, n: int) -> object:
    """Computes each prompt once, as Weft does and `num_return_sequences` does not."""
    cache = model.base_model(prompts[:, :-1], use_cache=True).past_key_values
    cache.batch_repeat_interleave(n)
    return cache


def sample(
    model: transformers.PreTrainedModel, mode: str, prompts: torch.Tensor, n: int, new_tokens: int
) -> int:
    options: dict[str, object] = {}
    if mode == "shared":
        options["past_key_values"] = cache_prompts(model, prompts, n)
    elif mode == "compiled":
        options["cache_implementation"] = "static"
    ids = prompts.repeat_interleave(n, dim=0)
    made = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=True,
        top_k=0,
        max_new_tokens=new_tokens,
        **options,
    )
    return int(made.numel() - ids.numel())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model")
    parser.add_argument("mode", choices=["plain", "shared", "compiled"])
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.folder, attn_implementation="sdpa", dtype=torch.float32
    )
    model.generation_config.eos_token_id = None
    if arguments.mode == "compiled":
        model.forward = torch.compile(model.forward, dynamic=False)
    print(json.dumps(describe()), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        prompts = torch.tensor(request["prompt"])
        start = time.perf_counter()
        with torch.inference_mode():
            tokens = sample(model, arguments.mode, prompts, request["n"], request["max_tokens"])
        print(json.dumps({"seconds": time.perf_counter() - start, "tokens": tokens}), flush=True)


if __name__ == "__main__":
    main()
