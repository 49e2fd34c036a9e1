"""Weft and its peers behind one interface: take a turn of steps, and remember what was measured."""

import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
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

    def take_turn(self, count: int | None = None) -> None:
        time.sleep(0.25)  # the last trainer's OpenMP threads spin for up to 0.2 s before they sleep
        for step in self.run(count or self.workload.steps_per_turn):
            whole = step["tokens"] == self.workload.targets and not step.get("skipped")
            if not whole or not math.isfinite(step["loss"]):
                raise RuntimeError(f"{self.name} did not do the workload's step: {step}")
            self.steps.append(step)

    @property
    def step_seconds(self) -> float:
        return statistics.median(float(step["step_seconds"]) for step in self.steps)

    @property
    def tokens_per_second(self) -> float:
        return self.workload.tokens / self.step_seconds

    @property
    def flops_per_second(self) -> float:
        return self.workload.flops / self.step_seconds

    @property
    def peak_memory_bytes(self) -> int:
        return max(int(step["peak_memory_bytes"]) for step in self.steps)


class Weft(Trainer):
    """Each turn is a new `weft train`, ended before it would save or export."""

    name = "Weft"
    environment: Mapping[str, str] = {}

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

    def start(self) -> "Job":
        run = Path(tempfile.mkdtemp(dir=self.folder))
        return Job(self.command(run), run, self.environment)

    def run(self, count: int) -> list[Step]:
        job = self.start()
        try:
            return job.await_steps(WARM_UP_STEPS + count)[WARM_UP_STEPS : WARM_UP_STEPS + count]
        finally:
            self.end(job.process)
            job.process.wait()


class Job:
    """A `weft train`, and the steps that it has finished."""

    def __init__(self, command: list[str], run: Path, environment: Mapping[str, str]) -> None:
        self.metrics, self.log = run / "metrics.jsonl", run.with_suffix(".log")
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env={**os.environ, **environment}
            )

    def steps(self) -> list[Step]:
        lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
        return [json.loads(line) for line in lines]

    def await_steps(self, count: int) -> list[Step]:
        while len(steps := self.steps()) < count:
            if self.process.poll() is not None:
                raise RuntimeError(
                    f"weft exited {self.process.returncode}:\n{self.log.read_text()}"
                )
            time.sleep(0.1)
        return steps


class ResidentWeft(Weft):
    """One `weft train` for all its turns, so that it warms up once. Between them it is stopped.

    The time for which it was surely stopped is taken off the step that was under way.
    """

    precision = "fp32"
    job: Job | None = None

    def settings(self) -> dict[str, object]:
        return super().settings() | {"model.precision": self.precision}

    def stop_after(self, job: Job, count: int) -> list[Step]:
        job.await_steps(count)
        job.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.stopped_at = time.monotonic()
        steps = job.steps()
        self.finished = len(steps)
        return steps

    def warm_up(self) -> None:
        self.job = self.start()
        self.warm_seconds = float(self.stop_after(self.job, WARM_UP_STEPS)[-1]["step_seconds"])

    def run(self, count: int) -> list[Step]:
        assert self.job
        first, pause = self.finished, time.monotonic() - self.stopped_at
        self.job.process.send_signal(signal.SIGCONT)
        # A step that had been timed, and not yet written, leaves the pause to the next.
        if self.job.await_steps(first + 1)[first]["step_seconds"] < pause:
            first += 1
        steps = self.stop_after(self.job, first + count)[first:]
        steps[0]["step_seconds"] -= pause
        if steps[0]["step_seconds"] <= 0:
            raise RuntimeError(f"{self.name}'s clock did not run while it was stopped")
        return steps

    def close(self) -> None:
        if self.job:
            self.job.process.kill()
            self.job.process.wait()


def peer_environment(threads: int) -> dict[str, str]:
    # These could hold the peer to an older processor's kernels.
    limits = ("OPENBLAS_", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_", "MKL_CBWR", "ONEDNN_", "DNNL_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(limits)}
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
    transformers' implementation of a model's experts. `held` is an environment that holds it to an
    instruction set. Without `warm`, the caller has yet to call `await_start` and `warm_up`.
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
        held: Mapping[str, str] = {},
        warm: bool = True,
    ) -> None:
        super().__init__((WORKLOADS | GPU_WORKLOADS)[workload], folder, threads)
        self.python = python
        self.experts = experts
        self.title = f"PyTorch {parallel.upper()}" if parallel else "PyTorch"
        self.mode = mode
        self.instructions = held.get("ATEN_CPU_CAPABILITY", "").upper()
        environment = {**peer_environment(threads), **held}
        if self.instructions:  # or it might be handed code that was compiled for wider ones
            environment["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "compiled")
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
        if warm:
            self.await_start()
            self.warm_up()

    def await_start(self) -> None:
        description = self.receive()
        self.name = f"{self.title}, {description['blas']}, {self.mode}"
        self.name += f", {self.experts} experts" if self.experts else ""
        self.versions = description["versions"]
        if self.instructions not in {"", description["instructions"]}:
            raise RuntimeError(f"{self.name} uses {description['instructions']} all the same")

    def warm_up(self) -> None:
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
