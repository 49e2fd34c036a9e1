"""Weft's tokenizing against the `tokenizers` library's, in turns: `make bench-tokenize`.

Both get the same documents, tokenizer and threads. Weft's time is the whole of `weft data` with an
empty cache, up to its first row: loading the tokenizer, reading JSON, and writing and checking the
cache. The library's is only its call on strings that are already in memory, with a tokenizer that
is already loaded, and is the better of encode_batch and encode_batch_fast.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

DOCUMENT_CHARACTERS = 4000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/bin/weft")
    parser.add_argument(
        "--tokenizer",
        type=Path,
        help="a folder with tokenizer.json and tokenizer_config.json (default: one learned here)",
    )
    parser.add_argument(
        "--text", type=Path, nargs="+", help="UTF-8 files (default: Python's standard library)"
    )
    parser.add_argument("--megabytes", type=float, default=8, help="the most text to take")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5)
    return parser.parse_args()


def read_documents(paths: list[Path], size: float) -> list[str]:
    """No text is repeated, which would flatter a cache of words."""
    documents: list[str] = []
    for path in paths:
        text = path.read_text(encoding="utf-8", errors="replace")
        for start in range(0, len(text), DOCUMENT_CHARACTERS):
            documents.append(text[start : start + DOCUMENT_CHARACTERS])
            size -= len(documents[-1].encode())
            if size <= 0:
                return documents
    return documents


def learn_tokenizer(documents: list[str], folder: Path) -> Path:
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(documents, 32000, show_progress=False, special_tokens=["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    return folder


def time_weft(command: list[str], cache: Path) -> tuple[float, int]:
    """Seconds until the statistics that come before the first row, and the tokens they count."""
    shutil.rmtree(cache, ignore_errors=True)
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, f"data.cache_dir={cache}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        lines = []
        for line in process.stderr or ():
            if counts := re.match(r"(\d+) documents, (\d+) tokens", line):
                seconds = time.perf_counter() - start
                process.kill()
                return seconds, int(counts[2]) - int(counts[1])  # less the end-of-text tokens
            lines.append(line)
    sys.exit("".join(lines))


def time_library(folder: Path, documents: list[str], method: str) -> tuple[float, int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    start = time.perf_counter()
    encodings = getattr(tokenizer, method)(documents)
    return time.perf_counter() - start, sum(map(len, encodings))


def compare(arguments: argparse.Namespace, scratch: Path) -> bool:
    paths = arguments.text or sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py"))
    documents = read_documents(paths, arguments.megabytes * 1e6)
    megabytes = sum(len(text.encode()) for text in documents) / 1e6
    folder = arguments.tokenizer or learn_tokenizer(documents, scratch)
    data = scratch / "documents.jsonl"
    records = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
    data.write_text("".join(records), encoding="utf-8")
    command = [arguments.weft, "data", f"data.path={data}", f"tokenizer.path={folder}"]
    command.append(f"run.threads={arguments.threads}")

    seconds: dict[str, list[float]] = {"weft": [], "encode_batch": [], "encode_batch_fast": []}
    counts = set()
    for _ in range(arguments.turns):
        for name, turns in seconds.items():
            taken, tokens = (
                time_weft(command, scratch / "cache")
                if name == "weft"
                else time_library(folder, documents, name)
            )
            turns.append(taken)
            counts.add(tokens)
    if len(counts) != 1:
        sys.exit(f"the two disagree on the number of tokens: {sorted(counts)}")

    print(f"{megabytes:.1f} MB, {counts.pop():,} tokens, {arguments.threads} threads")
    for name, turns in seconds.items():
        spread = f"{min(turns):.2f} to {max(turns):.2f} s"
        print(f"{name:18} {megabytes / median(turns):6.1f} MB/s  ({spread})")
    own = median(seconds.pop("weft"))
    ratio = min(map(median, seconds.values())) / own
    print(f"Weft is {ratio:.2f}x as fast (target: at least 1)")
    return ratio >= 1


def main() -> int:
    arguments = parse_arguments()
    os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if compare(arguments, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
