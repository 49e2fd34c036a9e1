"""Times Weft and PyTorch in turns, prints Markdown tables, and exits 1 if Weft misses a target.

Every PyTorch build runs eagerly, on moe with each of transformers' implementations of experts. The
fastest of these also runs under torch.compile. Weft's speed is held to the fastest peer's, and its
memory to the leanest's. Speeds are medians over all the turns. The trainers stay in memory between
turns, which on smol takes about 21 GB in all, or 16 with --no-compile.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from against_itself import measure_shapes, measure_threads
from machine import has_instructions, held_to_avx2, physical_cores, processor
from table import Table
from turns import Contest, Session, hold_contest
from workloads import WORKLOADS

# The least speed, as a ratio to the fastest peer's, and the one that is aimed at.
FP32_TARGETS = {"tiny": 1.6, "long": 1.55, "packed": 4.5, "moe": 1.8, "smol": 1.35}
FP32_AIMS = {"tiny": 1.85, "long": 1.85, "packed": 5.5, "smol": 1.55}
INT8_TARGETS = {"tiny": 2.2, "smol": 2.2}
AVX2_TARGET = 1.4
DENSE_TARGET = 0.75  # a mixture of experts, as a ratio to its dense twin

# The most memory, as a ratio to the leanest peer's.
MEMORY_LIMITS = {"tiny": 0.35, "long": 0.4, "packed": 0.35, "moe": 1, "smol": 0.8}

PARTS = {
    "fp32": "the workloads against PyTorch",
    "int8": "tiny and smol in int8 as well, beside fp32",
    "avx2": "tiny with both sides held to AVX2",
    "shapes": "shapes off the list against those on it",
    "threads": "two threads against one",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="with bench_kernels beside it")
    parser.add_argument(
        "--python", type=Path, action="append", required=True, help="one for each PyTorch build"
    )
    parts = "; ".join(f"{name}: {meaning}" for name, meaning in PARTS.items())
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help=parts)
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOADS, help="for fp32 and int8 (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each trainer (default 3)")
    parser.add_argument(
        "--turn-seconds", type=float, default=1.25, help="rounded up to whole steps (default 1.25)"
    )
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.threads, arguments.turn_seconds) <= 0:
        parser.error("--rounds, --threads and --turn-seconds must be above 0")
    if not arguments.weft.with_name("bench_kernels").exists():
        parser.error("bench_kernels, which measures the peak, is not built; `make bench` builds it")
    offered = [*WORKLOADS] if "fp32" in arguments.parts else []
    offered = offered or [*INT8_TARGETS] * ("int8" in arguments.parts)
    arguments.workloads = arguments.workloads or offered
    if unused := [name for name in arguments.workloads if name not in offered]:
        parser.error(f"none of these --parts runs the workload {unused[0]}")
    return arguments


def list_trainers(title: str, contest: Contest) -> Table:
    table = Table([[title, "tokens/s", "GFLOP/s", "peak MB", "steps timed", "Weft's ratio"]])
    for trainer in filter(None, [contest.weft, contest.int8, contest.dense_twin, *contest.peers]):
        ratio = trainer.step_seconds / contest.weft.step_seconds
        table.rows.append(
            [
                trainer.name,
                f"{trainer.tokens_per_second:,.0f}",
                f"{trainer.flops_per_second / 1e9:,.0f}",
                f"{trainer.peak_memory_bytes / 1e6:,.0f}",
                str(len(trainer.steps)),
                "" if trainer in (contest.weft, contest.int8) else f"{ratio:.2f}x",
            ]
        )
    return table


def share_of_peak(contest: Contest) -> str:
    if not contest.peak:
        return "unmeasured"
    return f"{contest.weft.flops_per_second / contest.peak:.0%} of {contest.peak / 1e9:,.0f}"


def judge(table: Table, name: str, contest: Contest) -> dict[str, str]:
    """A workload's column of the summary, by row."""
    weft, int8, twin = contest.weft, contest.int8, contest.dense_twin
    lead, aim, limit = contest.lead(weft), FP32_AIMS.get(name), MEMORY_LIMITS[name]
    memory = weft.peak_memory_bytes / min(peer.peak_memory_bytes for peer in contest.peers)
    return {
        "Weft, tokens/s": f"{weft.tokens_per_second:,.0f}",
        "PyTorch's best, tokens/s": f"{contest.best_peer.tokens_per_second:,.0f}",
        "fp32, at least": table.at_least(lead, FP32_TARGETS[name]),
        "fp32, the aim": f"{aim}x: {'reached' if lead >= aim else 'not reached'}" if aim else "",
        "int8, at least": table.at_least(contest.lead(int8), INT8_TARGETS[name]) if int8 else "",
        "fp32 peak memory, at most": table.judge(f"{memory:.2f}x", f"{limit}x", memory <= limit),
        "against its dense twin, at least": (
            table.at_least(twin.step_seconds / weft.step_seconds, DENSE_TARGET) if twin else ""
        ),
        "fp32 share of the peak GFLOP/s": share_of_peak(contest),
    }


def summarize(contests: dict[str, Contest]) -> Table:
    table = Table([["", *contests]])
    columns = [judge(table, name, contest) for name, contest in contests.items()]
    rows = ([label, *(column[label] for column in columns)] for label in columns[0])
    table.rows += [row for row in rows if any(row[1:])]
    table.notes += [
        "GFLOP/s counts useful work: matmuls, and causal attention within each document. The peak",
        "is that of bare multiply-adds on as many threads, measured in every round. Memory leaves",
        "out the copy that a checkpoint takes. The peers' malloc keeps freed memory, which makes",
        "them faster and raises their peak.",
    ]
    if "packed" in contests:
        table.notes += [
            "On packed, the peer builds a dense mask. Given the same documents as separate rows,",
            "it runs at its tiny rate.",
        ]
    return table


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.contests: dict[str, Contest] = {}
        self.versions: dict[str, None] = {}

    def hold(self, name: str, session: Session, with_int8: bool = False) -> Contest:
        with session:
            contest = hold_contest(name, session, with_int8)
        list_trainers(session.title, contest).show()
        self.versions |= dict.fromkeys(each.versions for each in [contest.weft, *contest.peers])
        return contest

    def measure_workloads(self, arguments: argparse.Namespace) -> Table:
        for name in arguments.workloads:
            with_int8 = "int8" in arguments.parts and name in INT8_TARGETS
            self.contests[name] = self.hold(name, Session(name, arguments), with_int8)
        return summarize(self.contests)

    def measure_avx2(self, arguments: argparse.Namespace) -> Table:
        table = Table([["AVX2", "Weft, tokens/s", "PyTorch's best", "ratio", "share of the peak"]])
        if not has_instructions("avx2"):
            table.notes.append("That is unmeasured, since this processor has no AVX2.")
            return table
        if has_instructions("avx512f") or "tiny" not in self.contests:
            contest = self.hold("tiny", Session("tiny, held to AVX2", arguments, held_to_avx2()))
        else:
            contest = self.contests["tiny"]
            table.notes.append("This processor has nothing wider, so these are tiny's own figures.")
        rates = [f"{each.tokens_per_second:,.0f}" for each in (contest.weft, contest.best_peer)]
        verdict = table.at_least(contest.lead(contest.weft), AVX2_TARGET)
        table.rows.append(["tiny", *rates, verdict, share_of_peak(contest)])
        return table


def main() -> int:
    arguments = parse_arguments()
    benchmark = Benchmark(arguments)
    measures: list[tuple[bool, Callable[[argparse.Namespace], Table]]] = [
        (bool(arguments.workloads), benchmark.measure_workloads),
        ("avx2" in arguments.parts, benchmark.measure_avx2),
        ("shapes" in arguments.parts, measure_shapes),
        ("threads" in arguments.parts, measure_threads),
    ]
    all_met = True
    for measure in (measure for is_chosen, measure in measures if is_chosen):
        table = measure(arguments)
        table.show()
        all_met &= table.all_met
    print("; ".join([f"{processor()}, {arguments.threads} threads", *benchmark.versions]) + ".")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
