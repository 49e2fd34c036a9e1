"""Parquet and mixtures, through the command."""

import ctypes
import gzip
import os
from pathlib import Path

import pytest
from runs import (
    SMALL,
    assert_refused,
    assert_same_run,
    checkpoints,
    json_lines,
    write_inputs,
    write_records,
)


@pytest.fixture(scope="module")
def write_parquet(weft):
    """Writes the result of a query, with the DuckDB that Weft itself would load."""
    beside = weft.binary.parent.parent / "lib/libduckdb.so"
    try:
        duckdb = ctypes.CDLL(os.environ.get("WEFT_DUCKDB") or beside.resolve())
    except OSError as error:
        pytest.skip(f"needs DuckDB's C library, which `make` installs with micromamba: {error}")
    database, connection = ctypes.c_void_p(), ctypes.c_void_p()
    assert duckdb.duckdb_open(None, ctypes.byref(database)) == 0
    assert duckdb.duckdb_connect(database, ctypes.byref(connection)) == 0

    def write(path, query):
        command = f"COPY ({query}) TO 'written.parquet' (ROW_GROUP_SIZE 2048)"
        assert duckdb.duckdb_query(connection, command.encode(), None) == 0
        Path("written.parquet").rename(path)

    yield write
    duckdb.duckdb_disconnect(ctypes.byref(connection))
    duckdb.duckdb_close(ctypes.byref(database))


def rows(weft, path, *settings):
    return weft("data", f"data.path={path}", "data.shuffle=false", *settings).stdout


def test_parquet_keeps_its_rows_in_order_under_any_name(weft, write_parquet):
    write_records("a.jsonl", ({"input_ids": [i, 7]} for i in range(7000)))
    write_parquet("other.parquet", "SELECT [1, 2] AS input_ids")
    name = "o*'); --.bin"
    query = """SELECT [i, 7] AS input_ids, {'a': ['NaN'::DOUBLE]} AS extra, '\\xff'::BLOB AS image,
        e'{\\n}'::JSON AS note, NULL AS text FROM range(7000) t(i)"""
    write_parquet(name, query)
    assert rows(weft, name) == rows(weft, "a.jsonl")


def test_parquet_text_may_be_stored_as_bytes(weft, write_parquet):
    write_records("a.jsonl", [{"text": "é\r\n"}])
    write_parquet("a.parquet", "SELECT encode('é' || chr(13) || chr(10)) AS text")
    assert rows(weft, "a.parquet") == rows(weft, "a.jsonl")


def test_bad_parquet_is_named(weft, write_parquet):
    query = "SELECT CASE WHEN i <> 2999 THEN [i, 7] ELSE [-1] END input_ids FROM range(3500) t(i)"
    write_parquet("a.parquet", query)
    assert_refused(weft("data", "data.path=a.parquet", check=False), 1, "a.parquet, row 3000: ")
    skipping = weft("data", "data.path=a.parquet", "data.bad_records=skip")
    assert "bad records skipped: 1 (first at a.parquet, row 3000" in skipping.stderr

    whole = Path("a.parquet").read_bytes()
    for contents, words in [
        (whole[:-20], "damaged or cut short"),
        (whole[:40] + bytes(400) + whole[440:], "damaged or cut short"),
        (gzip.compress(whole), "decompress it"),
    ]:
        Path("a.parquet").write_bytes(contents)
        assert_refused(weft("data", "data.path=a.parquet", check=False), 1, "a.parquet", words)


def test_without_duckdb_the_message_says_how_to_get_it(weft):
    Path("a.parquet").write_bytes(b"PAR1\x15\0")
    result = weft("data", "data.path=a.parquet", check=False, env={"WEFT_DUCKDB": "./gone.so"})
    assert_refused(result, 1, "a.parquet", "conda-forge libduckdb", "WEFT_DUCKDB")


MIXTURE = "data.path=[{path: text.txt, weight: 0.7}, {path: 'l*.jsonl', weight: 0.3}]"


@pytest.fixture
def sources():
    write_inputs()
    labelled = ({"input_ids": [i, 1, 2, 3], "labels": [-100, -100, 2, 3]} for i in range(30))
    write_records("labelled.jsonl", labelled)


@pytest.mark.usefixtures("sources")
def test_a_mixture_resumes_exactly_from_its_config(weft):
    run = (*SMALL, MIXTURE, "eval.fraction=0.2", "train.steps=24", "checkpoint.every=19")
    whole = weft("train", *run, "run.dir=whole")
    assert "70% from text.txt" in whole.stderr
    assert "packed by concat" in whole.stderr
    assert "packed by best_fit" in whole.stderr

    weft("train", "whole/config.yaml", f"run.dir={Path('again').resolve()}", cwd="whole/..")
    assert_same_run("again", "whole")
    first, last = checkpoints("again")
    assert first.name.endswith("19")
    last.rename("last")
    Path("again/model").rename("model")
    resumed = weft("train", "config.yaml", cwd="again")
    assert "resuming after step 19" in resumed.stderr
    assert_same_run("again", "whole")

    other = weft("train", *run, MIXTURE.replace("0.3", "0.4"), "run.dir=whole", check=False)
    assert_refused(other, 2, "data.path")


@pytest.mark.usefixtures("sources")
def test_every_command_takes_a_mixture(weft):
    Path("mix.yaml").write_text(
        "data:\n  path:\n    - {path: text.txt, weight: 0.7}\n"
        "    - path: l*.jsonl\n      weight: 3e-1\n"
    )
    assert weft("data", *SMALL, "mix.yaml").stdout == weft("data", *SMALL, MIXTURE).stdout
    alone = weft("tokenize", *SMALL, "data.path=text.txt").stdout
    assert weft("tokenize", *SMALL, "mix.yaml").stdout == alone

    def targets(*settings):
        (result,) = json_lines(weft("eval", *SMALL, *settings).stdout)
        return result["tokens"]

    assert targets("mix.yaml") == targets("data.path=text.txt") + 2 * 30
