"""Files against Python's csv and pyarrow, and every real file through `weft data` and training."""

import csv
import json
import math
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

E2E_COLUMNS = ("data.columns.prompt=mr", "data.columns.completion=ref")
COLUMNS = {"e2e_dev.csv": E2E_COLUMNS}
PIECES = ["a", "bc", " ", ",", ";", "\t", "|", '"', '""', "\n", "\\", "é", "🧵", "\u2028", "[1]"]


def assert_same_rows(weft, path, records, *settings):
    Path("expected.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    actual, expected = (
        weft("data", f"data.path={source}", "data.shuffle=false", *settings).stdout
        for source in (path, "expected.jsonl")
    )
    assert actual
    assert actual == expected


def random_texts(count):
    rng = random.Random(0)
    texts = ("".join(rng.choices(PIECES, k=rng.randint(1, 30))) for _ in range(count))
    return [text for text in texts if text.strip()]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tables_read_as_in_python(weft, delimiter, quoting):
    texts = random_texts(2000)
    with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows(
            [("before", "text", "after"), *zip(texts[::-1], texts, texts, strict=True)]
        )
    with Path("a.csv").open(newline="", encoding="utf-8") as file:
        assert_same_rows(weft, "a.csv", csv.DictReader(file, delimiter=delimiter))


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "brotli", "lz4"])
def test_parquet_reads_as_in_pyarrow(weft, compression):
    records = [{"text": text + "\r\0", "meta": {"tags": [text]}} for text in random_texts(3000)]
    table = pa.Table.from_pylist(records)
    pq.write_table(table, "a.parquet", compression=compression, row_group_size=700)
    assert_same_rows(weft, "a.parquet", pq.read_table("a.parquet").to_pylist())


def test_chats_in_a_table_read_as_in_json(weft, shared):
    lines = (shared / "data/chat/messages_multiturn.jsonl").read_text().splitlines()
    records = [{"messages": json.loads(line)["messages"]} for line in lines]
    tokenizer = f"tokenizer.path={shared}/data/tokenizers/phi-3-mini"
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    with Path("a.csv").open("w", newline="") as file:
        cells = ([i, json.dumps(record["messages"])] for i, record in enumerate(records))
        csv.writer(file).writerows([["id", "messages"], *cells])
    for path in ["a.parquet", "a.csv"]:
        assert_same_rows(weft, path, records, tokenizer, "data.seq_len=2048")


@pytest.mark.parametrize(
    "name", ["chat/e2e_dev.csv", "chat/chat_tokenized.parquet", "text/c4_validation.parquet"]
)
def test_real_tables_read_as_in_python(weft, shared, name):
    path = shared / "data" / name
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            records = list(csv.DictReader(file))
    else:
        records = pq.read_table(path).to_pylist()
    tokenizer = f"tokenizer.path={shared}/data/tokenizers/phi-2"
    assert_same_rows(weft, path, records, tokenizer, *COLUMNS.get(path.name, ()))


@pytest.mark.parametrize("folder", ["chat", "text"])
def test_every_real_file_trains(weft, shared, folder):
    model = {
        "model_type": "llama",
        "vocab_size": 51200,
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 1024,
    }
    Path("model.json").write_text(json.dumps(model))
    paths = sorted((shared / "data" / folder).iterdir())
    assert paths
    for path in paths:
        data = (
            f"data.path={path}",
            f"tokenizer.path={shared}/data/tokenizers/phi-2",
            "model.config=model.json",
            "data.seq_len=1024",
            "train.batch_size=1",
            *COLUMNS.get(path.name, ()),
        )
        first = json.loads(weft("data", *data).stdout.partition("\n")[0])
        weft("train", *data, "train.steps=2", f"run.dir={path.stem}")
        lines = Path(path.stem, "metrics.jsonl").read_text().splitlines()
        steps = [json.loads(line) for line in lines]
        assert len(steps) == 2, path
        assert steps[0]["tokens"] == sum(target != -100 for target in first["targets"]), path
        assert all(abs(step["loss"] - math.log(51200)) < 1 for step in steps), path
