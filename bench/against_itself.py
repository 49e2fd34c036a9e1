"""The parts of `make bench` that hold Weft to its own speed: on other shapes, and on one thread."""

import argparse
from dataclasses import replace

from machine import physical_cores
from table import Table
from turns import Session
from workloads import WORKLOADS, Workload

SHAPE_TARGET = 0.85
THREADS_TARGET = 1.85


def reshape(workload: Workload, **sizes: int) -> Workload:
    return replace(workload, model=replace(workload.model, **sizes))


TINY = WORKLOADS["tiny"]
# Two layers stand for thirty. With smol's vocabulary the head would then hide them.
SMOL_LAYERS = reshape(WORKLOADS["smol"], layers=2, vocabulary=4096)
SMOL_HEAD = reshape(WORKLOADS["smol"], layers=1)

# Each listed shape, and those that differ from it in one respect.
SHAPES = {
    ("tiny", TINY): {
        "width 320": reshape(TINY, width=320, mlp=960, heads=5, kv_heads=5),
        "vocabulary 4,099": reshape(TINY, vocabulary=4099),
        "20 rows of 100": replace(TINY, rows=20, row_length=100, document_length=100),
    },
    ("smol, two layers, vocabulary 4,096", SMOL_LAYERS): {
        "width 896": reshape(SMOL_LAYERS, width=896, mlp=2432, heads=14, kv_heads=2)
    },
    ("smol, one layer", SMOL_HEAD): {"vocabulary 50,257": reshape(SMOL_HEAD, vocabulary=50257)},
}


def measure_shapes(arguments: argparse.Namespace) -> Table:
    table = Table([["shape", "GFLOP/s", "against", "its GFLOP/s", "ratio"]])
    for (listed_name, listed_shape), others in SHAPES.items():
        with Session("shapes", arguments) as session:
            listed = session.add_weft(listed_name, listed_shape)
            wefts = [session.add_weft(name, shape) for name, shape in others.items()]
            session.take_turns()
        for weft in wefts:
            rate, listed_rate = weft.flops_per_second, listed.flops_per_second
            figures = [f"{rate / 1e9:,.0f}", listed_name, f"{listed_rate / 1e9:,.0f}"]
            verdict = table.at_least(rate / listed_rate, SHAPE_TARGET)
            table.rows.append([weft.name, *figures, verdict])
    table.notes += [
        "Each shape takes turns with the listed one that it was made from, and has its depth, its",
        "head size and about its tokens in a step. A width takes the MLP and the heads with it.",
    ]
    return table


def measure_threads(arguments: argparse.Namespace) -> Table:
    table = Table([["tiny", "tokens/s", "over one thread"]])
    if physical_cores() < 2:
        table.notes.append("Two threads are unmeasured, since there is only one physical core.")
        return table
    with Session("threads", arguments) as session:
        one = session.add_weft("one thread", TINY, threads=1)
        two = session.add_weft("two threads", TINY, threads=2)
        session.take_turns()
    gain = table.at_least(one.step_seconds / two.step_seconds, THREADS_TARGET)
    table.rows.append([one.name, f"{one.tokens_per_second:,.0f}", ""])
    table.rows.append([two.name, f"{two.tokens_per_second:,.0f}", gain])
    return table
