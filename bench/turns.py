"""Starts trainers, has them take turns, and ends them."""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainers import Peer, ResidentWeft, Trainer
from workloads import WORKLOADS, Workload

# Of the others, batched_mm copies an expert's weights for every token, which is 19 GB here, and the
# rest need a GPU.
EXPERTS_IMPLEMENTATIONS = ["eager", "grouped_mm"]

# A peer whose warm-up and turns all took this much longer than another's takes no more turns.
# Noise alone can make a turn a third longer.
OUT_OF_THE_RUNNING = 1.8


class Session(contextlib.ExitStack):
    """Trainers that stay in memory together. `environment` applies to all of them."""

    def __init__(
        self, title: str, arguments: argparse.Namespace, environment: Mapping[str, str] = {}
    ) -> None:
        super().__init__()
        self.title = title
        self.arguments = arguments
        self.environment = environment
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="weft-bench-")))
        self.folders: dict[Workload, Path] = {}
        self.wefts: list[ResidentWeft] = []
        self.peers: list[Peer] = []
        self.peaks: list[float] = []

    def say(self, message: str) -> None:
        print(f"{self.title}: {message}", file=sys.stderr)

    def folder(self, workload: Workload) -> Path:
        if workload not in self.folders:
            self.folders[workload] = Path(tempfile.mkdtemp(dir=self.root))
            workload.write(self.folders[workload])
        return self.folders[workload]

    def add_weft(
        self, name: str, workload: Workload, precision: str = "fp32", threads: int | None = None
    ) -> ResidentWeft:
        self.say(f"warming up {name}")
        threads = threads or self.arguments.threads
        weft = ResidentWeft(workload, self.folder(workload), threads, self.arguments.weft)
        weft.name, weft.precision, weft.environment = name, precision, self.environment
        self.callback(weft.close)
        weft.warm_up()
        self.wefts.append(weft)
        return weft

    def add_peers(
        self, workload: str, mode: str, builds: Sequence[tuple[Path, str | None]]
    ) -> None:
        """They load side by side, and then warm up one at a time."""
        self.say(f"warming up PyTorch, {mode}")
        common = workload, self.folder(WORKLOADS[workload]), self.arguments.threads
        peers = []
        for python, experts in builds:
            peers.append(
                Peer(*common, python, mode, experts=experts, held=self.environment, warm=False)
            )
            self.callback(peers[-1].close)
        for peer in peers:
            peer.await_start()
        for peer in peers:
            peer.warm_up()
        self.peers += peers

    def measure_peak(self) -> None:
        command = [self.arguments.weft.with_name("bench_kernels"), "--peak"]
        threads = {"OMP_NUM_THREADS": str(self.arguments.threads)}
        output = subprocess.check_output(command, env={**os.environ, **self.environment, **threads})
        self.peaks.append(float(output) * 1e9)

    def contenders(self) -> list[Peer]:
        if not all(peer.steps for peer in self.peers):
            return self.peers
        limit = OUT_OF_THE_RUNNING * min((peer.step_seconds for peer in self.peers), default=0)
        return [peer for peer in self.peers if min(peer.step_seconds, peer.warm_seconds) <= limit]

    def take_turns(self) -> None:
        for index in range(self.arguments.rounds):
            self.say(f"round {index + 1} of {self.arguments.rounds}")
            trainers: list[ResidentWeft | Peer] = [*self.wefts, *self.contenders()]
            for trainer in trainers:
                trainer.take_turn(math.ceil(self.arguments.turn_seconds / trainer.warm_seconds))
                if trainer in self.wefts[:1] and self.peers:
                    self.measure_peak()


@dataclass
class Contest:
    """What Weft and its peers did on one workload."""

    weft: Trainer
    peers: Sequence[Trainer]
    peak: float  # of bare multiply-adds, in operations a second; 0 if it cannot be measured
    int8: Trainer | None = None
    dense_twin: Trainer | None = None

    @property
    def best_peer(self) -> Trainer:
        return min(self.peers, key=lambda peer: peer.step_seconds)

    def lead(self, weft: Trainer) -> float:
        return self.best_peer.step_seconds / weft.step_seconds


def hold_contest(name: str, session: Session, with_int8: bool = False) -> Contest:
    """Every PyTorch build runs eagerly, and the fastest of them also under torch.compile."""
    workload, arguments = WORKLOADS[name], session.arguments
    kinds: Sequence[str | None] = EXPERTS_IMPLEMENTATIONS if workload.model.experts else [None]
    # The peers come first, so that compiling has the memory that Weft will take.
    session.add_peers(name, "eager", [(path, kind) for path in arguments.python for kind in kinds])
    if not arguments.no_compile:
        fastest = min(session.peers, key=lambda peer: peer.warm_seconds)
        session.add_peers(name, "compiled", [(fastest.python, fastest.experts)])
    contest = Contest(session.add_weft("Weft", workload), session.peers, peak=0)
    if with_int8:
        contest.int8 = session.add_weft("Weft, int8", workload, precision="int8")
    if twin := workload.dense_twin:
        contest.dense_twin = session.add_weft(f"Weft on {twin}", WORKLOADS[twin])
    session.take_turns()
    contest.peak = statistics.median(session.peaks)
    return contest
