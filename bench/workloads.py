"""What is timed: whole optimizer steps of a model with tied embeddings, on random tokens."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

# Both sides train with these. The keys are Weft's optimizer.* settings.
ADAMW = {"lr": 3e-4, "beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.1, "grad_clip": 1}
DISTINCT_BATCHES = 16


@dataclass(frozen=True)
class Model:
    vocabulary: int
    width: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    experts: int = 0
    top_k: int = 1

    def config(self) -> dict[str, object]:
        config: dict[str, object] = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": self.vocabulary,
            "hidden_size": self.width,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "max_position_embeddings": 4096,
            "tie_word_embeddings": True,
        }
        if not self.experts:
            return config
        return config | {
            "architectures": ["MixtralForCausalLM"],
            "model_type": "mixtral",
            "num_local_experts": self.experts,
            "num_experts_per_tok": self.top_k,
        }

    def matmul_weights(self) -> int:
        kv_width = self.width // self.heads * self.kv_heads
        block = self.width * (
            2 * self.width + 2 * kv_width + 3 * self.mlp * self.top_k + self.experts
        )
        return self.layers * block + self.width * self.vocabulary


@dataclass(frozen=True)
class Workload:
    model: Model
    rows: int
    row_length: int
    document_length: int
    steps_per_turn: int = 1  # where a benchmark does not go by the clock
    dense_twin: str | None = None  # the workload that does the same arithmetic with no experts

    @property
    def tokens(self) -> int:
        return self.rows * self.row_length

    @property
    def documents(self) -> int:
        return self.tokens // self.document_length

    @property
    def targets(self) -> int:
        return self.tokens - self.documents

    @property
    def flops(self) -> int:
        """A step's useful work: its matmuls, and attention's causal half within each document."""
        attention = self.model.layers * self.model.width * self.document_length
        return 6 * self.tokens * (self.model.matmul_weights() + attention)

    def write(self, folder: Path) -> None:
        """Writes the config.json and data.jsonl that every trainer reads."""
        (folder / "config.json").write_text(json.dumps(self.model.config()))
        generator = random.Random(0)
        with (folder / "data.jsonl").open("w") as data:
            for _ in range(DISTINCT_BATCHES * self.documents):
                ids = generator.choices(range(self.model.vocabulary), k=self.document_length)
                print(json.dumps({"input_ids": ids}), file=data)


TINY = Model(vocabulary=4096, width=256, mlp=768, layers=4, heads=4, kv_heads=2)
TINY_MOE = replace(TINY, mlp=192, experts=16, top_k=4)
SMOL = Model(vocabulary=49152, width=576, mlp=1536, layers=30, heads=9, kv_heads=3)

WORKLOADS = {
    "tiny": Workload(TINY, 8, 256, document_length=256, steps_per_turn=5),
    "long": Workload(TINY, 1, 4096, document_length=4096),
    "packed": Workload(TINY, 1, 4096, document_length=256),
    "moe": Workload(TINY_MOE, 8, 256, 256, dense_twin="tiny"),
    "smol": Workload(SMOL, 2, 512, document_length=512),
}

HALF_BILLION = Model(vocabulary=151936, width=896, mlp=4864, layers=24, heads=14, kv_heads=2)

# The first has the sizes of Qwen2.5-0.5B.
GPU_WORKLOADS = {
    "half-billion": Workload(HALF_BILLION, 16, 1024, 1024, steps_per_turn=10),
    "smol-long": Workload(SMOL, 8, 4096, 4096, steps_per_turn=10),
}
