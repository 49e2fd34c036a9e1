"""A small random model of each family, with everything that sets the family apart turned on."""

import copy

import numpy as np
import torch
import torch_llama as reference
import transformers

from weft import Engine

WINDOW = {"sliding_window": 11}
YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 4.0}
SHORT_YARN = YARN | {"original_max_position_embeddings": 128}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 300.0,
    "short_factor": [1.0, 1.5, 2.0],
    "long_factor": [4.0, 5.0, 6.0],
    "partial_rotary_factor": 0.5,
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}

# The model type, and changes to torch_llama.SMALL.
FAMILIES = {
    "llama_biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama_yarn": (
        "llama",
        {"rope_parameters": SHORT_YARN | {"beta_fast": 8.0, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "mistral": ("mistral", WINDOW),
    "qwen2": ("qwen2", {**WINDOW, "use_sliding_window": True, "max_window_layers": 1}),
    "qwen2_yarn": ("qwen2", {**WINDOW, "rope_parameters": SHORT_YARN}),  # the window is not in use
    "qwen3": ("qwen3", {"head_dim": 20, "attention_bias": True, "tie_word_embeddings": True}),
    "gemma3": (
        "gemma3_text",
        {
            **WINDOW,
            "num_hidden_layers": 3,
            "sliding_window_pattern": 2,
            "head_dim": 16,
            "query_pre_attn_scalar": 9,
            "rope_parameters": GEMMA_ROPES,
            "tie_word_embeddings": True,
        },
    ),
    "phi3": ("phi3", {"sliding_window": 70, "pad_token_id": 5, "eos_token_id": 5}),
    "phi3_longrope": (
        "phi3",
        {
            "rope_parameters": LONGROPE,
            "original_max_position_embeddings": 160,
            "pad_token_id": 5,
            "eos_token_id": 5,
        },
    ),
    "gpt2": (
        "gpt2",
        {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 160, "eos_token_id": 5},
    ),
}


def family_config(name, **changes):
    model_type, config = FAMILIES[name]
    common = {"vocab_size": 101, "bos_token_id": 1} if model_type == "gpt2" else reference.SMALL
    config = reference.for_this_version(copy.deepcopy(common | config | changes))
    return transformers.AutoConfig.for_model(model_type, **config)


def randomise(model):
    """As torch_llama.random_llama does, and so that no bias is zero."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += torch.empty_like(weight).normal_(0, 0.2, generator=generator)
            else:
                weight.normal_(0, 1.2 / reference.SMALL["hidden_size"] ** 0.5, generator=generator)
    return model


def make_family(folder, name, **changes):
    """Saves the model as a Hugging Face folder, and returns it as transformers reads it back."""
    model = transformers.AutoModelForCausalLM.from_config(family_config(name, **changes))
    randomise(model).save_pretrained(folder)
    return reference.load_llama(folder)


def assert_same_greedy_tokens(model):
    """`model` is what the folder "model" holds."""
    generator = np.random.default_rng(0)
    prompts = [generator.integers(6, model.config.vocab_size, size=size) for size in (3, 75)]
    with Engine({"model.path": "model"}) as engine:
        samples = engine.generate(prompts, max_tokens=14, temperature=0, stop_ids=[0])
    for prompt, sample in zip(prompts, samples, strict=True):
        with torch.no_grad():
            logits = model(input_ids=torch.tensor([[*prompt, *sample.ids[:-1]]])).logits
        expected = logits[0, len(prompt) - 1 :].log_softmax(-1).max(-1)
        assert sample.ids.tolist() == expected.indices.tolist()
        np.testing.assert_allclose(sample.logprobs, expected.values, rtol=0, atol=1e-4)
