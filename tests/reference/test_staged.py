"""sync.dir/latest is a Hugging Face folder to transformers, in one file or in one for each rank."""

import pytest
import torch_llama as reference

DATA = ["data.path=data.jsonl", "data.seq_len=256"]


@pytest.mark.parametrize(("ranks", "dtype"), [(1, "bf16"), (2, "fp32")])
def test_transformers_loads_the_latest_version(weft, mpirun, read_export, ranks, dtype):
    reference.make_llama("model", tie_word_embeddings=True)
    reference.write_documents("data.jsonl", [40, 2, 61])
    run = ["train", "run.dir=run", "model.path=model", "train.steps=2", "optimizer.lr=1e-2", *DATA]
    sync = ["sync.dir=sync", f"sync.dtype={dtype}", f"model.export_dtype={dtype}"]
    mpirun(ranks, weft.binary, *run, *sync)
    answer = read_export("sync/latest", reference.read_rows(weft, "model.path=run", *DATA))
    assert answer["dtype"] == {"fp32": "torch.float32", "bf16": "torch.bfloat16"}[dtype]
    own = reference.read_evaluation(weft, "model.path=run", *DATA)
    reference.assert_same_evaluation(answer, own)
