"""What `weft serve` answers, against the engine and the tokenizer in this process."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import Client, as_tuple, serving

import weft as library

DETAILS = {"logprobs": 0, "return_token_ids": True}
CHAT = [{"role": "user", "content": "the loom"}]


@pytest.fixture(scope="module")
def engine(model):
    with library.Engine({"model.path": model, "run.threads": 1, "data.seq_len": 128}) as opened:
        yield opened


@pytest.fixture(scope="module")
def tokenizer(model):
    return library.Tokenizer(model)


def samples_of(reply):
    return [as_tuple(c["token_ids"], c["logprobs"]["token_logprobs"]) for c in reply["choices"]]


def joined(events, index):
    choices = [c for event in events for c in event["choices"] if c["index"] == index]
    assert [c["finish_reason"] is None for c in choices] == [True] * (len(choices) - 1) + [False]
    text = "".join(c["delta"]["content"] if "delta" in c else c["text"] for c in choices)
    return text, [token for c in choices for token in c["token_ids"]], choices[-1]["finish_reason"]


def test_samples_are_the_engines_and_score_as_the_trainers(server, engine, tokenizer):
    prompts = [[5, 6, 7], list(range(70))]
    sampling = {"n": 3, "max_tokens": 20, "temperature": 0.6, "top_p": 0.8}
    reply = server.complete(prompt=prompts, seed=[1, -1], **sampling, **DETAILS)
    limit = tokenizer.vocab_size
    expected = engine.generate(prompts, seed=[1, 2**64 - 1], vocab_limit=limit, **sampling)
    assert samples_of(reply) == [as_tuple(sample.ids, sample.logprobs) for sample in expected]
    for index, choice in enumerate(reply["choices"]):
        prompt, ids = prompts[index // 3], choice["token_ids"]
        assert (choice["index"], choice["prompt_token_ids"]) == (index, prompt)
        scores = engine.score(library.Batch([prompt + ids]), temperature=0.6).logprobs[0]
        assert choice["logprobs"]["token_logprobs"] == scores[len(prompt) - 1 : -1].tolist()
    made = sum(len(sample.ids) for sample in expected)
    assert list(reply["usage"].values()) == [73, made, 73 + made]
    assert (reply["weight_version"], reply["weight_digest"]) == (0, engine.digest_weights())


def test_a_sample_ignores_the_other_requests(server):
    def ask(i):
        options = {"temperature": i % 4 / 2, "top_p": 1 - i % 3 / 4, "n": 1 + i % 9, "seed": i}
        return samples_of(
            server.complete(prompt=[i] * (9 * i + 1), max_tokens=60, **options, **DETAILS)
        )

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(32))) == list(map(ask, range(32)))


def test_a_groups_prompt_is_computed_once(server):
    before = server.health()["computed_tokens"]
    server.complete(prompt=[3] * 100, n=8, max_tokens=5, ignore_eos=True)
    assert server.health()["computed_tokens"] - before == 100 + 8 * 4


def test_without_a_seed_groups_differ(server):
    first, second = (samples_of(server.complete(prompt="the", n=2, **DETAILS)) for _ in range(2))
    assert first[0] != first[1]
    assert first != second


def test_text_is_the_tokenizers_whole_or_streamed(server, tokenizer):
    ask = {"prompt": "red wool", "n": 8, "seed": 0, "max_tokens": 150, "return_token_ids": True}
    whole = server.complete(**ask)
    *events, usage = server.stream(**ask, stream_options={"include_usage": True})
    for index, choice in enumerate(whole["choices"]):
        assert choice["prompt_token_ids"] == tokenizer.encode("red wool").tolist()
        assert choice["text"] == tokenizer.decode(choice["token_ids"])
        assert joined(events, index) == (
            choice["text"],
            choice["token_ids"],
            choice["finish_reason"],
        )
    assert {choice["finish_reason"] for choice in whole["choices"]} == {"stop", "length"}
    assert any("\x7f" < c < "\ufffd" for choice in whole["choices"] for c in choice["text"])
    assert (usage["choices"], usage["usage"]) == ([], whole["usage"])


def test_a_prompt_may_end_inside_a_character(server, tokenizer):
    lead, _ = tokenizer.encode("é", add_special=False).tolist()
    reply = server.complete(prompt=[lead], n=40, seed=0, max_tokens=3, return_token_ids=True)
    firsts = [choice["token_ids"][0] for choice in reply["choices"]]
    assert any(len(tokenizer.decode([lead, first])) == 1 for first in firsts)
    for choice in reply["choices"]:
        assert choice["text"] == tokenizer.decode(choice["token_ids"])


def test_stop_strings_and_ids(server):
    ask = {
        "prompt": [9],
        "seed": 4,
        "max_tokens": 200,
        "ignore_eos": True,
        "return_token_ids": True,
    }
    (free,) = server.complete(**ask)["choices"]
    text, ids = free["text"], free["token_ids"]
    stop = next(text[i : i + 4] for i in range(60, 150) if "\0" not in text[i : i + 4])
    stops = [stop[:3] + "never", stop]
    (cut,) = server.complete(**ask, stop=stops)["choices"]
    assert (cut["text"], cut["stop_reason"]) == (text[: text.index(stop)], stop)
    assert cut["token_ids"] == ids[: len(cut["token_ids"])] != ids
    assert joined(server.stream(**ask, stop=stops), 0) == (cut["text"], cut["token_ids"], "stop")
    assert joined(server.stream(**ask, stop=text[-2:] + "never"), 0) == (text, ids, "length")

    (cut,) = server.complete(**ask, stop_token_ids=[ids[30]])["choices"]
    assert cut["token_ids"] == ids[: ids.index(ids[30]) + 1]
    assert (cut["finish_reason"], cut["stop_reason"]) == ("stop", ids[30])


def test_the_tokenizers_end_stops_a_sample_though_the_model_does_not_list_it(
    server, model, tmp_path, monkeypatch
):
    ask = {"prompt": [9], "seed": 4, "max_tokens": 8, "return_token_ids": True}
    ids = server.complete(**ask)["choices"][0]["token_ids"]
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    (end,) = (token for token, number in vocabulary.items() if number == ids[3])
    other = shutil.copytree(model, tmp_path / "other")
    (other / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    monkeypatch.delenv("WEFT_TOKEN", raising=False)
    with library.Server({"model.path": other, "serve.port": 0, "run.threads": 1}) as running:
        running.wait(timeout=0)
        client = Client(running.url)
        assert client.complete(**ask)["choices"][0]["token_ids"] == ids[: ids.index(ids[3]) + 1]
        assert client.complete(**ask, ignore_eos=True)["choices"][0]["token_ids"] == ids


def test_a_chat_goes_through_the_template(server, engine, tokenizer):
    ask = {"seed": 1, "max_completion_tokens": 9, "return_token_ids": True}
    (choice,) = server.complete(messages=CHAT, logprobs=True, top_logprobs=3, **ask)["choices"]
    chat = tokenizer.render_chat(CHAT, add_generation_prompt=True)
    prompt, ids = tokenizer.encode(chat, add_special=False).tolist(), choice["token_ids"]
    assert choice["prompt_token_ids"] == prompt
    assert choice["message"] == {"role": "assistant", "content": tokenizer.decode(ids)}

    scores = [
        engine.score(library.Batch([[*prompt, token]])).logprobs[0, -2]
        for token in range(tokenizer.vocab_size)
    ]
    first = choice["logprobs"]["content"][0]
    assert first["logprob"] == scores[ids[0]]
    assert [top["logprob"] for top in first["top_logprobs"]] == sorted(scores, reverse=True)[:3]

    parts = [{"role": "user", "content": [{"type": "text", "text": "the loom"}]}]
    events = server.stream(messages=parts, **ask)
    assert events[0]["choices"][0]["delta"]["role"] == "assistant"
    assert joined(events, 0) == (tokenizer.decode(ids), ids, choice["finish_reason"])


def test_the_end_of_a_turn_ends_a_chat(server, tokenizer):
    reply = server.complete(messages=CHAT, n=16, seed=0)
    assert tokenizer.chat_end_id() in {choice["stop_reason"] for choice in reply["choices"]}


def test_greedy_takes_the_likeliest_alternative(server):
    for sampling in ({"temperature": 0}, {"top_p": 0}):
        (choice,) = server.complete(prompt=[4], logprobs=2, **sampling)["choices"]
        found = choice["logprobs"]
        assert [max(top, key=top.get) for top in found["top_logprobs"]] == found["tokens"]
        assert all(len(top) == 2 for top in found["top_logprobs"])


def test_neutral_values_are_taken(server):
    neutral = {"frequency_penalty": 0.0, "echo": False, "logit_bias": {}, "top_k": -1, "stop": None}
    plain = server.complete(prompt=[1], seed=0)["choices"]
    assert server.complete(prompt=[1], seed=0, model="any", **neutral)["choices"] == plain


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("frequency_penalty", 0.5),
        ("echo", True),
        ("top_k", 40),
        ("temprature", 1),
        ("messages", CHAT),
        ("temperature", -1),
        ("temperature", "1"),
        ("top_p", 1.5),
        ("n", 0),
        ("n", 1025),
        ("max_tokens", 0),
        ("max_tokens", 100_000),
        ("logprobs", 21),
        ("seed", [1, 2]),
        ("seed", 1.5),
        ("stop", [""]),
        ("stop", ["a"] * 17),
        ("stop_token_ids", [300]),
        ("stream", 1),
        ("stream_options", {"include_usage": True}),
        ("prompt", None),
        ("prompt", []),
        ("prompt", [[1], []]),
        ("prompt", [1, 2**32 + 1]),
        ("prompt", {"text": "a"}),
        ("prompt", [1] * 100_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_field_is_refused_by_name(server, field, value):
    status, reply = server.ask("/v1/completions", {"prompt": [1], field: value})
    assert (status, reply["error"]["param"]) == (400, field)
    assert reply["error"]["message"].startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("messages", []),
        ("messages", [{"content": "a"}]),
        ("messages", [{"role": "user", "content": [{"type": "image_url"}]}]),
        ("tools", [{"type": "function"}]),
        ("top_logprobs", 2),
        ("chat_template_kwargs", []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_chat_is_refused_by_name(server, field, value):
    status, reply = server.ask("/v1/chat/completions", {"messages": CHAT, field: value})
    assert (status, reply["error"]["param"]) == (400, field)


def test_bad_bodies_and_routes(server):
    for body in (b"", b"{", b"[1]", b'{"prompt": "\xff"}', b"[" * 100_000):
        status, reply = server.ask("/v1/completions", body)
        assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    status, reply = server.ask("/v1/%ff")
    assert (status, "/v1/completions" in reply["error"]["message"]) == (404, True)
    assert server.ask("/v1/models")[1]["data"][0]["max_model_len"] == 100_000


def test_a_small_cache_changes_no_sample(server, model):
    ask = {"prompt": [[1] * 90, [2]], "n": 6, "seed": 0, "max_tokens": 100, **DETAILS}
    five_pages = 5 * 64 * 2 * 2 * 12 * 4 / 2**30
    with serving(f"model.path={model}", f"serve.cache_gib={five_pages}") as small:
        assert small.ask("/v1/models")[1]["data"][0]["max_model_len"] == 5 * 64
        assert samples_of(small.complete(**ask)) == samples_of(server.complete(**ask))


def test_python_serves_a_model_with_no_tokenizer(model, tmp_path, monkeypatch):
    monkeypatch.delenv("WEFT_TOKEN", raising=False)
    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
    with library.Server({"model.path": bare, "serve.port": 0, "run.threads": 1}) as running:
        running.wait(timeout=0)
        client = Client(running.url)
        (choice,) = client.complete(prompt=[1], ignore_eos=True, **DETAILS)["choices"]
        assert (choice["text"], len(choice["token_ids"])) == ("", 16)
        assert np.isfinite(choice["logprobs"]["token_logprobs"]).all()
        assert "tokenizer.path" in json.dumps(client.ask("/v1/completions", {"prompt": "a"}))
    with pytest.raises(ConnectionRefusedError):
        client.health()
