"""The recorded releases, and working copies of what they stored."""

import json
import shutil
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASES = sorted(HERE.glob("[0-9]*.*.*"), key=lambda path: [*map(int, path.name.split("."))])

COMPARED = [
    "step",
    "loss",
    "grad_norm",
    "lr",
    "tokens",
    "rows",
    "eval_loss",
    "reward",
    "eval_reward",
]

# Stands for the folder in the files of a run, which give absolute paths.
FOLDER_MARK = "@STORED@"


def expected_of(release):
    """For each stored run, the metrics that it has when nothing stops it."""
    return json.loads((release / "expected.json").read_text())


def replace_folder(folder, old, new):
    for path in [*folder.glob("*/run.json"), *folder.glob("*/config.yaml")]:
        path.write_text(path.read_text().replace(str(old), str(new)))


def unpack(release, folder):
    shutil.copytree(release / "stored", folder, symlinks=True, dirs_exist_ok=True)
    replace_folder(folder, FOLDER_MARK, folder)
    return folder
