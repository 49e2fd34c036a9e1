"""What weight sync costs on smol: `make bench-sync`. Exits 1 if a target is missed.

pause: prepare_weight_sync, against a plain copy of the weights between warm buffers, on one thread
  or on all, whichever is faster.
hand-over: from that call until `weft serve` has answered with a token of the new version, against
  save_pretrained, from_pretrained and a token in transformers. Both go through shared memory.
delta: what a worker downloads after one AdamW step at a rate of 1e-6, against the whole.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from engine import timed
from machine import physical_cores, processor
from trainers import peer_environment

import weft

PAUSE_TARGET, HAND_OVER_TARGET, DELTA_TARGET = 2, 3, 0.05
ROWS, ROW_LENGTH = 2, 64  # Adam's first step is as large whatever the batch
SETTLE_SECONDS = 0.5  # for a worker to let go of the version before


def open_trainer(options: argparse.Namespace, folder: Path, **sync: object) -> weft.Engine:
    return weft.Engine(
        {"model.path": options.model} if options.model else {"model.preset": "smol"},
        {"data.seq_len": ROW_LENGTH, "train.batch_size": ROWS, "run.threads": options.threads},
        {"optimizer": {"lr": 1e-6, "schedule": "constant", "warmup_steps": 0}},
        {"sync": {"dir": folder / "sync", **sync}},
    )


def take_step(engine: weft.Engine) -> None:
    generator = np.random.default_rng(engine.progress.step)
    engine.fwd_bwd(weft.Batch(generator.integers(engine.model.vocab_size, size=(ROWS, ROW_LENGTH))))
    engine.update()
    engine.wait()


def in_turns(turns: int, *sides: Callable[[], float]) -> list[float]:
    """Each side's median, after a turn to warm up."""
    seconds = [[side() for side in sides] for _ in range(turns + 1)]
    return [median(column) for column in zip(*seconds[1:], strict=True)]


def pause(options: argparse.Namespace, folder: Path, dtype: str) -> bool:
    with (
        open_trainer(options, folder, dtype=dtype) as engine,
        ThreadPoolExecutor(options.threads) as pool,
    ):
        ends = np.ones((2, engine.model.parameters), np.float32)
        parts = [np.array_split(end, options.threads) for end in ends]

        def stage() -> float:
            seconds = timed(engine.prepare_weight_sync)
            engine.wait()
            return seconds

        first = stage()
        own, *copies = in_turns(
            options.turns,
            stage,
            lambda: timed(lambda: np.copyto(ends[0], ends[1])),
            lambda: timed(lambda: list(pool.map(np.copyto, *parts))),
        )
    ratio = own / min(copies)
    print(
        f"pause, {dtype}: {own:.3f} s ({first:.3f} s the first time); a copy takes {copies[0]:.3f} "
        f"s, or {copies[1]:.3f} s on all threads: {ratio:.2f}x (target at most {PAUSE_TARGET})"
    )
    return ratio <= PAUSE_TARGET


@contextmanager
def helper(*command: object, env: dict[str, str] | None = None) -> Iterator[Callable[[], str]]:
    """Gives a function that sends the process an empty line, and returns its next."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        list(map(str, command)), stdin=pipe, stdout=pipe, text=True, env=env
    ) as process:

        def ask() -> str:
            assert process.stdout
            print(file=process.stdin, flush=True)
            return str(process.stdout.readline().strip())

        try:
            yield ask
        finally:
            process.terminate()


def first_token(url: str, manifest: weft.Manifest) -> None:
    body = {"prompt": [1], "max_tokens": 1, "min_weight_version": manifest.version}
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        if json.load(reply)["weight_digest"] != manifest.digest:
            sys.exit("the worker answered with other weights")


def hand_over(options: argparse.Namespace, folder: Path) -> bool:
    serve = (
        "serve",
        f"sync.source={folder}/sync",
        "serve.port=0",
        f"run.threads={options.threads}",
    )
    peer = (Path(__file__).with_name("sync_peer.py"), folder / "model", folder / "saved")
    with open_trainer(options, folder) as engine:
        engine.export(folder / "model")
        engine.prepare_weight_sync().wait()
        with (
            helper(options.weft, *serve) as ask_worker,
            helper(sys.executable, *peer, env=peer_environment(options.threads)) as ask_peer,
        ):
            url = ask_worker()

            def sync() -> float:
                take_step(engine)
                seconds = timed(lambda: first_token(url, engine.prepare_weight_sync()))
                engine.wait()
                time.sleep(SETTLE_SECONDS)
                return seconds

            theirs, own = in_turns(options.turns, lambda: float(ask_peer()), sync)
    print(
        f"hand-over: {own:.3f} s; transformers takes {theirs:.3f} s: {theirs / own:.2f}x sooner "
        f"(target at least {HAND_OVER_TARGET})"
    )
    return theirs / own >= HAND_OVER_TARGET


def delta(options: argparse.Namespace, folder: Path, dtype: str) -> bool:
    with open_trainer(options, folder, dtype=dtype, listen=0) as engine:
        engine.prepare_weight_sync().wait()
        with weft.Receiver(str(engine.sync_url), threads=options.threads) as receiver:
            whole = timed(receiver.take)
            take_step(engine)
            size = engine.prepare_weight_sync().bytes
            start = time.perf_counter()
            weights = receiver.take()
            seconds = time.perf_counter() - start
    assert weights
    share = weights.transferred_bytes / size
    target = f" (target at most {DELTA_TARGET:.0%})" if dtype == "bf16" else ""
    print(
        f"delta, {dtype}: {weights.transferred_bytes / 1e6:.1f} of {size / 1e6:.0f} MB: "
        f"{share:.1%}{target}; over loopback {seconds:.2f} s, and {whole:.2f} s whole"
    )
    return dtype != "bf16" or share <= DELTA_TARGET


def main() -> int:
    benchmarks: list[tuple[str, Callable[[argparse.Namespace, Path], bool]]] = [
        ("pause", lambda options, folder: pause(options, folder, "fp32")),
        ("pause", lambda options, folder: pause(options, folder, "bf16")),
        ("hand-over", hand_over),
        ("delta", lambda options, folder: delta(options, folder, "bf16")),
        ("delta", lambda options, folder: delta(options, folder, "fp32")),
    ]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="?", choices=list(dict(benchmarks)), help="default: all")
    parser.add_argument("--weft", type=Path, required=True, help="the command that serves")
    parser.add_argument("--model", help="a model.path, in place of smol with random weights")
    parser.add_argument("--turns", type=int, default=5, help="each time is their median")
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    parser.add_argument("--folder", default="/dev/shm", help="takes up to 3.3 GB for a while")
    options = parser.parse_args()
    print(f"{options.model or 'smol'}, {options.threads} threads of {processor()}")
    met = []
    for name, benchmark in benchmarks:
        if options.only in (None, name):
            with tempfile.TemporaryDirectory(prefix="weft-bench-", dir=options.folder) as folder:
                met.append(benchmark(options, Path(folder)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
