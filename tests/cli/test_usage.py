"""Arguments, help, and the standard streams."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from runs import ON_IDS, assert_refused, column, json_lines, started

COMMANDS = ["train", "eval", "generate", "data", "tokenize"]


def test_overview_and_version(weft):
    overview = weft("--help").stdout
    assert all(f"\n  {command} " in overview for command in COMMANDS)
    assert re.match(r"weft \d+\.\d+\.\d+\n", weft("--version").stdout)


def test_the_version_lists_what_was_built(weft):
    def features(**env):
        lines = weft("--version", env=env).stdout.splitlines()[1:]
        return dict(line.split(": ", 1) for line in lines)

    found = features(WEFT_ISA="c", WEFT_DUCKDB="nowhere.so")
    for name in ("MPI", "CUDA", "LAPACK"):
        is_built = (weft.binary.parents[1] / "lib" / f"libweft-{name.lower()}.so").exists()
        assert found[name].split()[0] == ("yes" if is_built else "no")
    assert found["DuckDB"] == "no"
    assert found["instruction sets"].endswith("c (c in use)")
    broken = features(WEFT_ISA="mmx", WEFT_MPI_MODULE="nowhere.so")
    assert broken["MPI"].startswith("no")
    assert 'unknown instruction set "mmx"' in broken["instruction sets"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_commands_own_settings(weft, command):
    text = weft(command, "--help").stdout
    assert text == weft("help", command).stdout == weft(command, "wrong=1", "-h").stdout
    assert text.startswith(f"Usage: weft {command} ")
    assert f"Examples:\n  weft {command} " in text
    assert "\n  tokenizer.path\n" in text
    assert ("Default: 0.95.\n  optimizer.eps\n" in text) == (command == "train")
    assert ("\n  optimizer.lr\n" in text) == (command == "train")
    assert ("\n  prompt\n" in text) == (command == "generate")
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "usage: weft COMMAND"),
        (["--version", "train"], "leave out train"),
        (["trian"], "did you mean train?"),
        (["evaluate"], "did you mean eval?"),
        (["gen"], "did you mean generate?"),
        (["tokenise"], "did you mean tokenize?"),
        (["finetune"], "did you mean train?"),
        (["chat"], "did you mean generate?"),
        (["data.path=text.txt"], "expected a command"),
        (["train"], "data.path"),
        (["data"], "data.path"),
        (["tokenize"], "data.path"),
        (["eval", "data.path=text.txt"], "model.path"),
        (["generate", "prompt=a"], "model.path"),
        (["train", "--steps=3"], "key=value"),
        (["train", "--data.path=text.txt"], "as in data.path=text.txt"),
        (["train", "--data.path", "text.txt"], "as in data.path=VALUE"),
        (["train", "data.path", "=", "text.txt"], "write data.path=VALUE"),
        (["train", "model.name=a/b"], "did you mean model.path?"),
        (["train", "output_dir=out"], "did you mean run.dir?"),
        (["generate", "prompt=Once", "upon"], 'as in prompt="Once upon"'),
        (["generate", "Once upon"], 'as in prompt="Once upon"'),
        (["train", "text.txt"], "data.path=text.txt"),
        (["train", "missing.yaml"], "missing.yaml"),
        (["train", *ON_IDS, "train.step=3"], "did you mean train.steps?"),
        (["train", *ON_IDS, "train.steps=many"], "train.steps"),
        (["train", *ON_IDS, "train.steps=3", "train.epochs=1"], "train.epochs"),
        (["train", *ON_IDS, "train.epochs=1e15"], "train.epochs"),
        (["train", *ON_IDS, "model.preset=tiny"], "model.preset"),
        (["train", *ON_IDS, "model.precision=int8", "run.device=cuda"], "int8 is for the CPU"),
        (["train", *ON_IDS, "run.dir=text.txt"], "is a file"),
        (["train", "data.path=text.txt", "model.preset=huge"], "tiny"),
    ],
)
def test_wrong_usage_exits_2(weft, args, words):
    assert_refused(weft(*args, check=False), 2, words)
    assert not Path("runs").exists()


def test_later_values_win(weft):
    Path("lr=1").mkdir()
    Path("lr=1/a.yaml").write_text("data:\n  seq_len: 5\n")

    def row_length(*args):
        return len(json_lines(weft("data", *ON_IDS, *args).stdout)[0]["input_ids"])

    assert row_length("lr=1/a.yaml") == 5
    assert row_length("lr=1/a.yaml", "data.seq_len=7") == 7


def test_the_command_line_displaces_a_files_rival_key(weft):
    Path("a.yaml").write_text("train.epochs: 50\nmodel.preset: small\n")
    result = weft("train", "a.yaml", *ON_IDS, "train.steps=2", "run.dir=run")
    assert "train.steps takes the place of the file's train.epochs" in result.stderr
    assert column("run", "step") == [1, 2]


def test_an_unused_key_is_pointed_out(weft):
    notes = re.findall("does not use .*", weft("data", *ON_IDS, "optimizer.lr=1").stderr)
    assert notes == ["does not use optimizer.lr"]
    assert "eval.every has no" in weft("train", *ON_IDS, "train.steps=1", "eval.every=5").stderr


@pytest.mark.parametrize("args", [["--version"], ["data", *ON_IDS]])
def test_a_failed_write_to_standard_output_is_an_error(weft, args):
    with Path("text.txt").open() as read_only, started(weft, *args, stdout=read_only) as process:
        assert "cannot write to standard output" in process.stderr.read()
        assert process.wait() == 1


def test_a_closed_pipe_is_quiet(weft):
    reader, writer = os.pipe()
    os.close(reader)
    with started(weft, "data", *ON_IDS, stdout=writer) as process:
        os.close(writer)
        assert "error" not in process.stderr.read()
        assert process.wait() == 0


def test_training_outlives_a_closed_standard_error(weft):
    command = [weft.binary, "train", *ON_IDS, "train.steps=3", "run.dir=run"]
    subprocess.run(command, preexec_fn=lambda: os.close(2), check=True)
    assert column("run", "step") == [1, 2, 3]
    assert Path("run/.lock").read_text() == ""
