"""What the engine's asynchrony buys: `make bench-engine`.

overlap: the caller sleeps half a step's time before each batch. How much of that is hidden?
save: how long does a checkpoint of smol hold training up, against one step's time?
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

import numpy as np

import weft

HIDDEN_TARGET = 0.9
STEPS_PER_TURN = 10


def open_engine(preset: str, rows: int, row_length: int) -> tuple[weft.Engine, weft.Batch]:
    """The engine has taken a step, so its memory is all touched."""
    engine = weft.Engine(
        {
            "model.preset": preset,
            "data.seq_len": row_length,
            "train": {"batch_size": rows, "micro_batch_size": rows, "max_inflight_computations": 2},
            "checkpoint.keep": 1,
        }
    )
    ids = np.random.default_rng(0).integers(engine.model.vocab_size, size=(rows, row_length))
    batch = weft.Batch(ids)
    train(engine, batch, 1)
    return engine, batch


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def train(engine: weft.Engine, batch: weft.Batch, steps: int, wait: float = 0) -> float:
    """Seconds per step, from the first batch: nothing could hide the wait before that one."""
    start = time.perf_counter()
    for step in range(steps):
        time.sleep(wait if step else 0)
        engine.fwd_bwd(batch)
        engine.update()
    engine.get_metrics()  # waits for the steps, but not for a checkpoint that is being written
    return (time.perf_counter() - start) / steps


def overlap(turns: int) -> bool:
    engine, batch = open_engine("tiny", 8, 256)
    with engine:
        wait = train(engine, batch, 3) / 2
        steps, shares = [], []
        for turn in range(turns):
            order = (0, wait) if turn % 2 else (wait, 0)
            seconds = {pause: train(engine, batch, STEPS_PER_TURN, pause) for pause in order}
            added = (seconds[wait] - seconds[0]) * STEPS_PER_TURN
            steps.append(seconds[0])
            shares.append(1 - added / (wait * (STEPS_PER_TURN - 1)))
        print(f"overlap: tiny, 8 rows of 256, {engine.info.device}")
    print(f"  a step takes {median(steps):.3f} s, and the caller waits {wait:.3f} s for each batch")
    print(
        f"  hidden: {median(shares):.0%} (turns from {min(shares):.0%} to {max(shares):.0%}; "
        f"target {HIDDEN_TARGET:.0%} or more)"
    )
    return median(shares) >= HIDDEN_TARGET


def save(turns: int, folder: str) -> bool:
    """The writer competes for the processor, so the step that follows a save is timed as well."""
    engine, batch = open_engine("smol", 2, 512)
    with engine:
        steps, pauses, next_steps = [], [], []
        for _ in range(turns):
            steps.append(train(engine, batch, 1))
            pauses.append(timed(lambda: engine.save(folder)))
            next_steps.append(train(engine, batch, 1))
            engine.wait()
        print(f"save: smol, 2 rows of 512, {engine.info.device}")
    step, pause = median(steps), median(pauses)
    print(f"  a step takes {step:.2f} s, or {median(next_steps):.2f} s beside the writer")
    print(
        f"  pause: {pause:.2f} s, or {pause / step:.2f} of a step (longest {max(pauses):.2f} s; "
        "target under one step)"
    )
    return pause < step


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="?", choices=["overlap", "save"], help="default: both")
    parser.add_argument("--turns", type=int, default=3, help="each figure is their median")
    parser.add_argument("--folder", default=".", help="where checkpoints (3.3 GB) go for a while")
    options = parser.parse_args()
    met = []
    if options.only != "save":
        met.append(overlap(options.turns))
    if options.only != "overlap":
        with tempfile.TemporaryDirectory(prefix="weft-bench-", dir=options.folder) as folder:
            met.append(save(options.turns, folder))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
