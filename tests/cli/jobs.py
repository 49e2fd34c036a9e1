"""Runs on several ranks: starting them, reaching one rank, and comparing with a single process."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
from runs import ON_IDS, column, weights

# A constant rate, so that a run can be lengthened into the same run.
TRAIN = ("train", *ON_IDS, "optimizer.schedule=constant", "optimizer.warmup_steps=0")
ENDLESS = (*TRAIN, "run.dir=run", "train.steps=1000000")

# Open MPI otherwise gives the ranks of a failed job two seconds to end.
PROMPT = {"OMPI_MCA_odls_base_sigkill_timeout": 0}


def by_rank(script=":"):
    """Goes before a command. Each rank leaves its process id in pid.N, and runs `script`."""
    start = "rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; echo $$ > pid.$rank"
    return ("sh", "-c", f'{start}; {script}; exec "$@"', "sh")


def on_rank(rank, script):
    return by_rank(f"if [ $rank = {rank} ]; then {script}; fi")


def process_of(rank):
    return int(Path(f"pid.{rank}").read_text())


@contextmanager
def running(mpirun, ranks, *command):
    with mpirun.start(ranks, *by_rank(), *command, env=PROMPT) as job:
        try:
            yield job
        finally:
            job.terminate()


def errors(stderr):
    return [line for line in stderr.splitlines() if line.startswith("weft: error: ")]


def assert_matches(folder, reference, weights_within=1e-4):
    """The same run but for rounding. Adam would hide a gradient's scale, but its norm does not."""
    for name in ("step", "tokens", "eval_tokens", "lr"):
        assert column(folder, name) == column(reference, name)
    for name in ("loss", "eval_loss", "grad_norm"):
        values = [np.array(column(run, name), float) for run in (folder, reference)]
        np.testing.assert_allclose(*values, rtol=1e-5, err_msg=name)
    expected = weights(reference)
    assert np.linalg.norm(weights(folder) - expected) < weights_within * np.linalg.norm(expected)
