"""The peer of sync.py: hands a model over by save_pretrained and from_pretrained.

For each line that it reads, it prints the seconds until the new model has given a token. Loading
maps the files lazily, so that token is part of the work.
"""

import shutil
import sys
import time

import torch
import transformers


def main() -> None:
    source, folder = sys.argv[1:]
    transformers.logging.disable_progress_bar()
    load = transformers.AutoModelForCausalLM.from_pretrained
    trained = load(source, dtype=torch.float32)
    for weight in trained.parameters():
        weight.data = weight.data.clone()  # a trainer's weights are not a file's pages
    for _ in sys.stdin:
        start = time.perf_counter()
        trained.save_pretrained(folder)
        served = load(folder, dtype=torch.float32)
        with torch.inference_mode():
            served(torch.tensor([[1]])).logits.argmax()
        seconds = time.perf_counter() - start
        del served
        shutil.rmtree(folder)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
