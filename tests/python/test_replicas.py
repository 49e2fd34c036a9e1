"""Gradients that are summed once a step. replica_scenarios.py has the checks."""

import json
import sys
from pathlib import Path

import pytest
from small_model import CONFIG

import weft

SCRIPT = Path(__file__).with_name("replica_scenarios.py")
EXPERTS = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "ranks", "meshes"),
    [
        ("experts", 2, "expert=2, data=2"),
        ("lora", 2, "data=2, sequence=2, fsdp=2"),
        pytest.param("dense", 4, "data=2 sequence=2, data=4, data=2 tensor=2", marks=slow),
        pytest.param("dense", 4, "data=2 fsdp=2, sequence=2 tensor=2", marks=slow),
        pytest.param("experts", 4, "data=2 expert=2, expert=2 fsdp=2", marks=slow),
    ],
)
def test_awkward_steps_match_one_process(mpirun, settings, monkeypatch, model, ranks, meshes):
    if model == "experts":
        Path("config.json").write_text(json.dumps(CONFIG | EXPERTS))
        settings = settings | {"model.config": "config.json"}
    if model == "lora":
        with weft.Engine(settings) as base:
            base.export("base")
        settings = settings | {"model.config": None, "model.path": "base", "model.lora.rank": 3}
    monkeypatch.setenv("PYTHONPATH", str(SCRIPT.parents[1]), prepend=":")
    mpirun(ranks, sys.executable, SCRIPT, json.dumps(settings), *meshes.split(", "))
