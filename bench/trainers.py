"""Weft and its peers behind one interface: take a turn of steps, and remember what was measured."""

import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from workloads import ADAMW, GPU_WORKLOADS, WORKLOADS, Workload

Step = dict[str, Any]  # a line of metrics.jsonl, or the peer's imitation of one

WARM_UP_STEPS = 2  # the first allocates and compiles; the second still touches new memory


class Trainer(ABC):
    name: str
    versions: str

    def __init__(self, workload: Workload, folder: Path, threads: int) -> None:
        self.workload = workload
        self.folder = folder
        self.threads = threads
        self.steps: list[Step] = []

    @abstractmethod
    def run(self, count: int) -> list[Step]:
        """Takes this many steps, warm."""

    def take_turn(self) -> None:
        time.sleep(0.25)  # the last trainer's OpenMP threads spin for up to 0.2 s before they sleep
        for step in self.run(self.workload.steps_per_turn):
            whole = step["tokens"] == self.workload.targets and not step.get("skipped")
            if not whole or not math.isfinite(step["loss"]):
                raise RuntimeError(f"{self.name} did not do the workload's step: {step}")
            self.steps.append(step)

    @property
    def step_seconds(self) -> float:
        return statistics.median(float(step["step_seconds"]) for step in self.steps)

    @property
    def peak_memory_bytes(self) -> int:
        return max(int(step["peak_memory_bytes"]) for step in self.steps)


class Weft(Trainer):
    """Each turn is a new `weft train`, ended before it would save or export."""

    name = "Weft"

    def __init__(self, workload: Workload, folder: Path, threads: int, binary: Path) -> None:
        super().__init__(workload, folder, threads)
        self.binary = binary
        self.versions = subprocess.check_output([binary, "--version"], text=True).splitlines()[0]

    def settings(self) -> dict[str, object]:
        return {
            "run.device": "cpu",
            "run.threads": self.threads,
            "model.config": self.folder / "config.json",
            "data.path": self.folder / "data.jsonl",
            "data.cache_dir": self.folder / "cache",
            "data.seq_len": self.workload.row_length,
            "data.packing": "concat",
            "data.shuffle": "false",
            "train.batch_size": self.workload.rows,
            "train.steps": 1_000_000,
            "checkpoint.every": 0,
            "optimizer.schedule": "constant",
            "optimizer.warmup_steps": 0,
            **{f"optimizer.{key}": value for key, value in ADAMW.items()},
        }

    def arguments(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.settings().items()]

    def command(self, run: Path) -> list[str]:
        return [str(self.binary), "train", f"run.dir={run}", *self.arguments()]

    def end(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()

    def run(self, count: int) -> list[Step]:
        run = Path(tempfile.mkdtemp(dir=self.folder))
        metrics = run / "metrics.jsonl"
        log = self.folder / "weft.log"
        lines: list[str] = []
        with log.open("w") as output:
            process = subprocess.Popen(self.command(run), stdout=output, stderr=output)
        try:
            while len(lines) < WARM_UP_STEPS + count:
                if process.poll() is not None:
                    raise RuntimeError(f"weft exited {process.returncode}:\n{log.read_text()}")
                time.sleep(0.1)
                lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        finally:
            self.end(process)
            process.wait()
        return [json.loads(line) for line in lines[WARM_UP_STEPS : WARM_UP_STEPS + count]]


def peer_environment(threads: int) -> dict[str, str]:
    # OPENBLAS_CORETYPE and its kin would hold the peer to an older processor's kernels.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    return inherited | {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        # With these, malloc keeps freed memory, so that steps do not fault it in again.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    }


class Peer(Trainer):
    """A torch_peer.py for each rank, which lives through all its turns so as to compile only once.

    `parallel` is "ddp" or "fsdp2", on two ranks, or None for a single process. `experts` names
    transformers' implementation of a model's experts.
    """

    def __init__(
        self,
        workload: str,
        folder: Path,
        threads: int,
        python: Path,
        mode: str,
        parallel: str | None = None,
        experts: str | None = None,
    ) -> None:
        super().__init__((WORKLOADS | GPU_WORKLOADS)[workload], folder, threads)
        self.python = python
        self.experts = experts
        environment = peer_environment(threads)
        command = [python, Path(__file__).with_name("torch_peer.py"), workload, folder, mode]
        command += ["--experts", experts] if experts else []
        ranks = 2 if parallel else 1
        if parallel:
            meeting = Path(tempfile.mkdtemp(dir=folder), "ranks")
            command += ["--parallel", parallel, "--meet-at", meeting]
            environment |= {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
        self.processes = [
            subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if rank else subprocess.PIPE,
                text=True,
                env=environment | ({"RANK": str(rank)} if parallel else {}),
            )
            for rank in range(ranks)
        ]
        description = self.receive()
        title = f"PyTorch {parallel.upper()}" if parallel else "PyTorch"
        self.name = f"{title}, {description['blas']}, {mode}"
        self.name += f", {experts} experts" if experts else ""
        self.versions = description["versions"]
        self.warm_seconds = float(self.run(WARM_UP_STEPS)[-1]["step_seconds"])

    def receive(self) -> Step:
        first = self.processes[0]
        assert first.stdout
        line = first.stdout.readline()
        if not line:
            raise RuntimeError(f"the peer in {self.python} exited {first.wait()}")
        return dict(json.loads(line))

    def run(self, count: int) -> list[Step]:
        for process in self.processes:
            print("\n" * (count - 1) + "last", file=process.stdin, flush=True)
        return [self.receive() for _ in range(count)]

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.communicate()
