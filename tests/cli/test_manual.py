"""The manual page and completion, which both come from the tables of commands and settings."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "share" / "completion"


def offers(weft, *words):
    return [line.split("\t")[0] for line in weft("--complete", *words).stdout.splitlines()]


def listed(text):
    """The first word of each line that a help text indents by two."""
    return re.findall(r"^  (\S+)", text, re.MULTILINE)


def squeezed(text):
    return " ".join(text.split())


def test_the_manual_says_all_that_the_help_does(weft):
    groff = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=2000n"]
    shown = subprocess.run(groff, input=weft("--man").stdout, capture_output=True, text=True)
    assert (shown.returncode, shown.stderr) == (0, "")
    page = squeezed(shown.stdout)
    for command in offers(weft, ""):
        text = weft(command, "--help").stdout
        usage, description, examples, settings, _ = text.split("\n\n")
        for part in [
            usage.removeprefix("Usage: "),
            description,
            examples.removeprefix("Examples:"),
            *re.split(r"\n(?=  \S)", settings)[1:],
        ]:
            assert squeezed(part) in page
    assert all(f" {option} " in page for option in offers(weft, "-"))


def test_completion_offers_what_the_help_lists(weft):
    overview = [word for word in listed(weft("--help").stdout) if word != "weft"]
    assert offers(weft, "") + offers(weft, "-") == overview
    for command in ("train", "report"):
        keys = listed(weft(command, "--help").stdout.partition("\nSettings")[2])
        assert offers(weft, command, "a.yaml", "") == [f"{key}=" for key in keys]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["t"], ["train", "tokenize"]),
        (["help", "tr"], ["train"]),
        (["train", "--"], ["--help"]),
        (["train", "data.shuffle="], ["data.shuffle=true", "data.shuffle=false"]),
        (["train", "data.packing=b"], ["data.packing=best_fit"]),
        (["train", "data.path="], []),
        (["tokenize", "optimizer."], []),
        (["trian", ""], []),
    ],
)
def test_completion(weft, words, expected):
    assert offers(weft, *words) == expected


def test_completion_within_a_job_waits_for_no_other_rank(weft):
    within = {"SLURM_STEP_NUM_TASKS": 2, "WEFT_MPI_MODULE": "nowhere.so"}
    assert weft("--version", env=within, check=False).returncode == 1
    assert weft("--complete", "tr", env=within).stdout.startswith("train\t")


SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source {}/weft.bash"),
    "zsh": (["zsh", "-fi"], "cp {}/weft.zsh _weft; fpath+=$PWD; autoload compinit; compinit -uD"),
    "fish": (["fish", "--no-config", "-i"], "source {}/weft.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_real_shell(weft, shell, tmp_path):
    """The `weft` on PATH passes questions on to the real one, and notes any other command line."""
    Path("corpus.txt").touch()
    Path("mine.yaml").touch()
    Path("bin").mkdir()
    Path("bin/weft").write_text(
        f'#!/bin/sh\n[ "$1" = --complete ] && exec "{weft.binary}" "$@"\necho "$@" >typed\n'
    )
    Path("bin/weft").chmod(0o755)
    command, setup = SHELLS[shell]
    keys = "weft tra\tmin\tdata.pack\tb\tdata.pat\tcorp\t; exit\n"
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    terminal, side = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *command],
        stdin=side,
        stdout=side,
        stderr=side,
        env={"PATH": path, "HOME": str(tmp_path), "TERM": "xterm"},
    ) as process:
        try:
            os.write(terminal, f"{setup.format(SCRIPTS)}\n{keys}".encode())
            for _ in range(12_000):  # a full terminal would block the shell
                if process.poll() is not None:
                    break
                if select.select([terminal], [], [], 0.01)[0]:
                    os.read(terminal, 1 << 16)
        finally:
            process.kill()
            os.close(terminal)
            os.close(side)
    expected = "train mine.yaml data.packing=best_fit data.path=corpus.txt\n"
    assert Path("typed").read_text() == expected
