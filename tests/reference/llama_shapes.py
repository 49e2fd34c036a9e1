"""The models and documents that the comparisons go through, as changes to torch_llama.SMALL."""

# One token (no target), two, a row's length exactly, and several rows' worth.
RAGGED = [19, 1, 48, 2, 131, 7, 33, 3, 49, 12, 25]

SHAPES = {
    "grouped": {},
    "tied": {"tie_word_embeddings": True},
    "multi_head": {"num_key_value_heads": 4},
    "multi_query": {"num_key_value_heads": 1, "num_hidden_layers": 1},
    "wide_heads": {"head_dim": 80},
    "padding_id": {"pad_token_id": 5},  # looking that row up gives it no gradient
    "large_epsilon": {"rms_norm_eps": 0.01},
    # No size is a multiple of a vector's width, and the heads do not add up to the model's.
    "awkward": {
        "vocab_size": 131,
        "hidden_size": 54,
        "intermediate_size": 67,
        "num_hidden_layers": 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 14,
        "tie_word_embeddings": True,
    },
    "past_one_block": {
        "vocab_size": 5003,
        "hidden_size": 330,
        "intermediate_size": 613,
        "num_hidden_layers": 1,
        "num_attention_heads": 5,
        "num_key_value_heads": 1,
    },
}

# Under llama3's settings here, some frequencies are kept, some divided and some blended.
ROPES = {
    "default": {"rope_type": "default", "rope_theta": 321.0},
    "linear": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 3.0},
    "llama3": {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
