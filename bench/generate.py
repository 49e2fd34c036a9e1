"""Times `weft serve` and transformers' `generate` in turns, and exits 1 if Weft misses its target.

Both sample groups of completions from the same smol weights in fp32, at a temperature of 1. Weft's
time includes HTTP and every token's log-probability. Each PyTorch build runs `generate` plainly,
and with each prompt computed once beforehand; the fastest build also runs under torch.compile,
with a static cache. Figures are medians.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from abc import ABC, abstractmethod
from pathlib import Path

from machine import physical_cores, processor
from trainers import peer_environment
from workloads import SMOL

TARGET = 2.0
PROMPTS = SAMPLES = 8
MODES = {
    "plain": "eager",
    "shared": "eager, each prompt computed once",
    "compiled": "compiled, static cache",
}


class Sampler(ABC):
    name: str
    versions: str

    def __init__(self, command: list[object], environment: dict[str, str]) -> None:
        self.seconds: list[float] = []
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def receive(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line.strip())
        raise RuntimeError(f"{self.process.args!r} exited {self.process.wait()}")

    @abstractmethod
    def sample(self, request: str) -> tuple[float, int]:
        """The seconds that it took, and the tokens that it made."""

    def take_turn(self, request: str, tokens: int) -> None:
        time.sleep(0.25)  # the last one's OpenMP threads spin for up to 0.2 s before they sleep
        seconds, made = self.sample(request)
        if made != tokens:
            raise RuntimeError(f"{self.name} made {made} tokens, not {tokens}")
        self.seconds.append(seconds)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class Weft(Sampler):
    name = "`weft serve`"

    def __init__(self, binary: Path, model: Path, threads: int) -> None:
        settings = [f"model.path={model}", f"run.threads={threads}", "serve.port=0"]
        environment = {name: value for name, value in os.environ.items() if name != "WEFT_TOKEN"}
        super().__init__([binary, "serve", *settings], environment)
        self.url = self.receive()
        self.versions = subprocess.check_output([binary, "--version"], text=True).splitlines()[0]

    def sample(self, request: str) -> tuple[float, int]:
        headers = {"Content-Type": "application/json"}
        post = urllib.request.Request(f"{self.url}/v1/completions", request.encode(), headers)
        start = time.perf_counter()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(post) as reply:
            choices = json.load(reply)["choices"]
        return time.perf_counter() - start, sum(len(choice["token_ids"]) for choice in choices)


class Peer(Sampler):
    def __init__(self, python: Path, model: Path, threads: int, mode: str) -> None:
        script = Path(__file__).with_name("generate_peer.py")
        super().__init__([python, script, model, mode], peer_environment(threads))
        self.python = python
        description = json.loads(self.receive())
        self.name = f"`generate`, {description['blas']}, {MODES[mode]}"
        self.versions = description["versions"]

    def sample(self, request: str) -> tuple[float, int]:
        print(request, file=self.process.stdin, flush=True)
        answer = json.loads(self.receive())
        return answer["seconds"], answer["tokens"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument(
        "--python", type=Path, action="append", required=True, help="one for each PyTorch build"
    )
    parser.add_argument("--prompt-tokens", type=int, default=64, help="default 64")
    parser.add_argument("--new-tokens", type=int, default=64, help="default 64")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default 3)")
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if (
        min(arguments.rounds, arguments.threads, arguments.new_tokens, arguments.prompt_tokens - 1)
        < 1
    ):
        parser.error("counts must be at least 1, and --prompt-tokens at least 2")
    return arguments


def make_model(folder: Path, weft: Path) -> Path:
    """Random weights: one step of training writes them out."""
    (folder / "config.json").write_text(json.dumps(SMOL.config()))
    settings = [f"model.config={folder / 'config.json'}", f"run.dir={folder / 'run'}"]
    settings += ["data.path=synthetic", "data.seq_len=8", "train.batch_size=1", "train.steps=1"]
    subprocess.run([weft, "train", *settings, "optimizer.name=sgd"], check=True)
    return folder / "run" / "model"


def make_request(arguments: argparse.Namespace) -> str:
    generator, ids = random.Random(0), range(SMOL.vocabulary)
    return json.dumps(
        {
            "prompt": [generator.choices(ids, k=arguments.prompt_tokens) for _ in range(PROMPTS)],
            "n": SAMPLES,
            "max_tokens": arguments.new_tokens,
            "ignore_eos": True,
            "logprobs": 0,
            "return_token_ids": True,
        }
    )


def measure(arguments: argparse.Namespace, tokens: int) -> list[Sampler]:
    """Weft comes first, and each one's first turn is its warm-up."""
    request, threads = make_request(arguments), arguments.threads
    samplers: list[Sampler] = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="weft-bench-")))
        model = make_model(folder, arguments.weft)

        def warm_up(sampler: Sampler) -> None:
            samplers.append(stack.enter_context(contextlib.closing(sampler)))
            print(f"warming up {sampler.name}", file=sys.stderr)
            sampler.take_turn(request, tokens)

        warm_up(Weft(arguments.weft, model, threads))
        for python in arguments.python:
            warm_up(Peer(python, model, threads, "plain"))
            warm_up(Peer(python, model, threads, "shared"))
        if not arguments.no_compile:
            peers = [sampler for sampler in samplers if isinstance(sampler, Peer)]
            fastest = min(peers, key=lambda peer: peer.seconds[0])
            warm_up(Peer(fastest.python, model, threads, "compiled"))
        for index in range(arguments.rounds):
            print(f"round {index + 1} of {arguments.rounds}", file=sys.stderr)
            for sampler in samplers:
                sampler.take_turn(request, tokens)
    return samplers


def main() -> int:
    arguments = parse_arguments()
    tokens = PROMPTS * SAMPLES * arguments.new_tokens
    samplers = measure(arguments, tokens)
    seconds = [statistics.median(sampler.seconds[1:]) for sampler in samplers]
    print("| sampler | seconds | new tokens/s | Weft's ratio |\n| --- | ---: | ---: | ---: |")
    for sampler, taken in zip(samplers, seconds, strict=True):
        ratio = f"{taken / seconds[0]:.2f}x" if isinstance(sampler, Peer) else ""
        print(f"| {sampler.name} | {taken:.2f} | {tokens / taken:,.0f} | {ratio} |")
    is_met = min(seconds[1:]) / seconds[0] >= TARGET
    versions = dict.fromkeys(sampler.versions for sampler in samplers)
    print(f"\n{PROMPTS} prompts of {arguments.prompt_tokens} tokens, {SAMPLES} completions of")
    print(
        f"{arguments.new_tokens} tokens each. The target of {TARGET:g}x the fastest peer is",
        end=" ",
    )
    print("met." if is_met else "**missed**.")
    print(f"{processor()}, {arguments.threads} threads; {'; '.join(versions)}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
