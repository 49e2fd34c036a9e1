"""Measures Weft on a mesh, prints Markdown tables, and exits 1 if it misses a target.

Speed, on tiny and on two cores: two ranks of one thread against one, and against PyTorch's DDP and
FSDP2 over Gloo. The fastest PyTorch build runs each of those eagerly and compiled. All take turns,
and figures are medians. Memory, on smol: the largest rank's peak resident size.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from machine import physical_cores, processor
from table import Table
from trainers import Peer, Step, Trainer, Weft
from workloads import WORKLOADS, Workload

SPEED_UP = {"data": 1.8, "fsdp": 1.7}
RIVAL = {"data": "ddp", "fsdp": "fsdp2"}
LEAD_OVER_PYTORCH = 1.4
MOST_STATE, PLAN_ERROR = 0.4, 0.1

# Rows this short leave parameters, gradients, optimizer state and the buffers that move them.
STATE_ONLY = dataclasses.replace(WORKLOADS["smol"], rows=4, row_length=4, document_length=4)
WITH_ACTIVATIONS = dataclasses.replace(STATE_ONLY, row_length=256, document_length=256)

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # so that a turn ends without a save
    "OMPI_MCA_pml": "ob1",  # one host: shared memory, and no search for network cards
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HWLOC_COMPONENTS": "-gl,-opencl",
}


class Ranks(Weft):
    """Several ranks of one thread, along one axis."""

    def __init__(
        self, workload: Workload, folder: Path, arguments: argparse.Namespace, axis: str, ranks: int
    ) -> None:
        super().__init__(workload, folder, 1, arguments.weft)
        self.name = f"Weft, {axis}={ranks}"
        self.mesh = {f"mesh.{axis}": ranks}
        binding = "core" if ranks <= physical_cores() else "none"
        self.launcher = [arguments.mpirun, "-n", str(ranks), "--bind-to", binding]

    def settings(self) -> dict[str, object]:
        return {**super().settings(), **self.mesh}

    def command(self, run: Path) -> list[str]:
        return [*self.launcher, *super().command(run)]

    def end(self, process: subprocess.Popen[bytes]) -> None:
        process.terminate()  # which the launcher passes on, whereas a kill would orphan the ranks


class Apart(Weft):
    """Two processes with half of the rows each, which never talk: the most that two cores give."""

    def __init__(self, workload: Workload, folder: Path, binary: Path) -> None:
        super().__init__(dataclasses.replace(workload, rows=workload.rows // 2), folder, 1, binary)
        self.name = "Weft, two processes that never talk"

    def run(self, count: int) -> list[Step]:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            both = zip(*pool.map(super().run, [count, count]), strict=True)
        return [max(pair, key=lambda step: float(step["step_seconds"])) for pair in both]


def say(message: str) -> None:
    print(message, file=sys.stderr)


def keep_to_two_cores() -> None:
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    if len(cores) < 2:
        sys.exit("this benchmark needs two physical cores")
    os.sched_setaffinity(0, list(cores.values())[:2])


def start_peers(
    stack: contextlib.ExitStack, folder: Path, arguments: argparse.Namespace
) -> dict[str, list[Peer]]:
    def start(python: Path, mode: str, parallel: str) -> Peer:
        say(f"warming up {python}, {parallel}, {mode}")
        peer = Peer("tiny", folder, 1, python, mode, parallel)
        return stack.enter_context(contextlib.closing(peer))

    builds = [start(python, "eager", "ddp") for python in arguments.python]
    best = min(builds, key=lambda peer: peer.warm_seconds)
    peers = {"ddp": [best], "fsdp2": [start(best.python, "eager", "fsdp2")]}
    if not arguments.no_compile:
        for parallel, modes in peers.items():
            modes.append(start(best.python, "compiled", parallel))
    return peers


def speed_row(trainer: Trainer, *ratios: str) -> list[str]:
    return [trainer.name, f"{trainer.tokens_per_second:,.0f}", *ratios]


def measure_speed(folder: Path, arguments: argparse.Namespace) -> Table:
    tiny = WORKLOADS["tiny"]
    tiny.write(folder)
    alone = Weft(tiny, folder, 1, arguments.weft)
    alone.name = "Weft, one rank"
    meshes = {axis: Ranks(tiny, folder, arguments, axis, 2) for axis in SPEED_UP}
    apart = Apart(tiny, folder, arguments.weft)
    with contextlib.ExitStack() as stack:
        peers: dict[str, list[Peer]] = {"ddp": [], "fsdp2": []}
        if not arguments.no_peers:
            peers = start_peers(stack, folder, arguments)
        for index in range(arguments.rounds):
            say(f"round {index + 1} of {arguments.rounds}")
            for trainer in [alone, apart, *meshes.values(), *peers["ddp"], *peers["fsdp2"]]:
                trainer.take_turn()

    table = Table([["tiny", "tokens/s", "over one rank", "Weft's ratio"], speed_row(alone, "", "")])
    ceiling = alone.step_seconds / apart.step_seconds
    table.rows.append(
        [apart.name, f"{tiny.tokens / apart.step_seconds:,.0f}", f"{ceiling:.2f}x", ""]
    )
    for axis, ranks in meshes.items():
        verdict = table.at_least(alone.step_seconds / ranks.step_seconds, SPEED_UP[axis])
        table.rows.append(speed_row(ranks, verdict, ""))
        for peer in peers[RIVAL[axis]]:
            verdict = table.at_least(peer.step_seconds / ranks.step_seconds, LEAD_OVER_PYTORCH)
            table.rows.append(speed_row(peer, "", verdict))
    say("; ".join([processor(), *(trainer.versions for trainer in [alone, *peers["ddp"][:1]])]))
    return table


def memory_row(table: Table, run: Weft, share: str = "") -> list[str]:
    command = [str(run.binary), "plan", *run.arguments(), "plan.format=json"]
    report = subprocess.run(command, capture_output=True, check=True).stdout
    planned = json.loads(report)["memory"]["total"]
    error = planned / run.peak_memory_bytes - 1
    return [
        f"{run.name}, {run.workload.rows} rows of {run.workload.row_length}",
        f"{run.peak_memory_bytes / 1e6:,.0f}",
        share,
        f"{planned / 1e6:,.0f}",
        table.judge(f"{error:+.1%}", f"within {PLAN_ERROR:.0%}", abs(error) <= PLAN_ERROR),
    ]


def measure_memory(folder: Path, arguments: argparse.Namespace) -> Table:
    alone = Weft(STATE_ONLY, folder, 1, arguments.weft)
    alone.name = "Weft, one process"
    state, full = (Ranks(w, folder, arguments, "fsdp", 4) for w in (STATE_ONLY, WITH_ACTIVATIONS))
    for run in (alone, state, full):
        say(f"smol: {run.name}, rows of {run.workload.row_length}")
        run.workload.write(folder)
        run.take_turn()

    table = Table([["smol", "peak MB on a rank", "of one process", "planned MB", "plan's error"]])
    share = state.peak_memory_bytes / alone.peak_memory_bytes
    verdict = table.judge(f"{share:.1%}", f"at most {MOST_STATE:.0%}", share <= MOST_STATE)
    table.rows += [memory_row(table, alone), memory_row(table, state, verdict)]
    table.rows.append(memory_row(table, full))
    return table


PARTS = {"speed": measure_speed, "memory": measure_memory}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument(
        "--python", type=Path, action="append", required=True, help="one for each PyTorch build"
    )
    parser.add_argument("--mpirun", default="mpirun", help="the launcher of Weft's MPI")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each trainer (default 3)")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    keep_to_two_cores()
    os.environ.update(OPEN_MPI | dict(os.environ))
    all_met = True
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="weft-bench-") as folder:
            table = PARTS[part](Path(folder), arguments)
        table.show()
        all_met &= table.all_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
