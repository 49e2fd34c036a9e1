"""Times Weft and PyTorch in turns, prints a Markdown table, and exits 1 if Weft misses a target.

Every PyTorch build runs eagerly, and the fastest of them also under torch.compile. Weft must beat
the fastest peer by the target, in less memory than any. Figures are medians over all the turns.
On moe, each of transformers' experts implementations is a peer, and Weft's dense twin runs too.
The peers stay in memory between turns: on smol, each takes about 5 GB.
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from trainers import Peer, Trainer, Weft
from workloads import DENSE_TARGET, WORKLOADS

VERDICTS = {True: "met", False: "**missed**"}
COLUMNS = ["workload", "trainer", "tokens/s", "GFLOP/s", "peak MB", "Weft's ratio", "target"]

# Of the others, batched_mm copies an expert's weights for every token, which is 19 GB here, and the
# rest need a GPU.
EXPERTS_IMPLEMENTATIONS = ["eager", "grouped_mm"]


def physical_cores() -> int:
    cpus = Path("/sys/devices/system/cpu")
    siblings = (cpus / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in siblings})


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    if len(fields) < 3:
        return os.uname().machine
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument(
        "--python", type=Path, action="append", required=True, help="one for each PyTorch build"
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each trainer (default 3)")
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return arguments


def prepare_weft(workload: str, folder: Path, arguments: argparse.Namespace) -> Weft:
    folder.mkdir(exist_ok=True)
    WORKLOADS[workload].write(folder)
    return Weft(WORKLOADS[workload], folder, arguments.threads, arguments.weft)


def measure(workload: str, arguments: argparse.Namespace) -> tuple[Weft, list[Peer], list[Weft]]:
    """Weft, its peers, and its dense twin if it has one."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="weft-bench-")))
        weft, twin = prepare_weft(workload, folder, arguments), WORKLOADS[workload].dense_twin
        twins = [prepare_weft(twin, folder / twin, arguments)] if twin else []

        def start(python: Path, mode: str, experts: str | None) -> Peer:
            print(f"{workload}: warming up {python}, {mode}", file=sys.stderr)
            peer = Peer(workload, folder, arguments.threads, python, mode, experts=experts)
            return stack.enter_context(contextlib.closing(peer))

        kinds: Sequence[str | None] = EXPERTS_IMPLEMENTATIONS if twin else [None]
        peers = [start(python, "eager", kind) for python in arguments.python for kind in kinds]
        if not arguments.no_compile:
            fastest = min(peers, key=lambda peer: peer.warm_seconds)
            peers.append(start(fastest.python, "compiled", fastest.experts))
        for index in range(arguments.rounds):
            print(f"{workload}: round {index + 1} of {arguments.rounds}", file=sys.stderr)
            for trainer in [weft, *twins, *peers]:
                trainer.take_turn()
    return weft, peers, twins


def figures(trainer: Trainer) -> list[str]:
    return [
        trainer.name,
        f"{trainer.workload.tokens / trainer.step_seconds:,.0f}",
        f"{trainer.workload.flops / trainer.step_seconds / 1e9:,.0f}",
        f"{trainer.peak_memory_bytes / 1e6:,.0f}",
    ]


def judge(workload: str, weft: Trainer, peers: Sequence[Trainer]) -> tuple[list[list[str]], bool]:
    """The workload's rows of the table, and whether Weft met both of its targets."""
    fastest = min(peers, key=lambda peer: peer.step_seconds)
    fast = fastest.step_seconds / weft.step_seconds >= weft.workload.target
    lean = all(weft.peak_memory_bytes < peer.peak_memory_bytes for peer in peers)
    rows = [[workload, *figures(weft), "", f"least memory: {VERDICTS[lean]}"]]
    for peer in peers:
        target = f"{weft.workload.target}x: {VERDICTS[fast]}" if peer is fastest else ""
        rows.append(["", *figures(peer), f"{peer.step_seconds / weft.step_seconds:.2f}x", target])
    return rows, fast and lean


def judge_twin(weft: Trainer, twin: Trainer) -> tuple[list[str], bool]:
    ratio = twin.step_seconds / weft.step_seconds
    met = ratio >= DENSE_TARGET
    target = f"{DENSE_TARGET}x: {VERDICTS[met]}"
    return [
        "",
        f"Weft on {weft.workload.dense_twin}",
        *figures(twin)[1:],
        f"{ratio:.2f}x",
        target,
    ], met


def main() -> int:
    arguments = parse_arguments()
    table = [COLUMNS, ["---", "---", "---:", "---:", "---:", "---:", "---"]]
    versions: dict[str, None] = {}
    all_met = True
    for workload in arguments.workloads:
        weft, peers, twins = measure(workload, arguments)
        rows, met = judge(workload, weft, peers)
        table += rows
        all_met &= met
        for twin in twins:
            row, met = judge_twin(weft, twin)
            table.append(row)
            all_met &= met
        versions |= dict.fromkeys(trainer.versions for trainer in [weft, *peers])

    for row in table:
        print("|", " | ".join(row), "|")
    print(f"\n{processor()}, {arguments.threads} threads; {'; '.join(versions)}.")
    print("GFLOP/s counts useful work: matmuls, and causal attention within each document.")
    if "packed" in arguments.workloads:
        print("On packed, the peer builds a dense mask. Given the same documents as separate rows,")
        print("it runs at its tiny rate.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
