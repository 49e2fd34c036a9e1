"""The real `openai` client against `weft serve`. Its own models check the shape of every reply."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
import torch
import transformers
from serving import PROBE, Trainer, make_model, serving

# The client counts /v1/completions as legacy.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TOKEN = "token-of-this-test"
CHAT = [{"role": "user", "content": "the loom"}]


def client_of(server, token=TOKEN):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=token,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def checked(reply):
    """The client builds its objects without validating them."""
    return type(reply).model_validate(reply.to_dict())


@pytest.fixture(scope="module")
def model(weft, tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def server(model):
    with serving(f"model.path={model}", token=TOKEN) as started:
        yield started


def test_completions_have_transformers_logprobs(server, model):
    client = client_of(server)
    (listed,) = client.models.list()
    ask = {"model": checked(listed).id, "prompt": "red wool", "n": 2, "seed": 1, "temperature": 0.6}
    reply = checked(
        client.completions.create(**ask, logprobs=2, extra_body={"return_token_ids": True})
    )
    peer = transformers.AutoModelForCausalLM.from_pretrained(model)
    for choice in reply.choices:
        ids = torch.tensor([choice.prompt_token_ids + choice.token_ids])
        rows = (peer(ids).logits[0, -len(choice.token_ids) - 1 : -1] / 0.6).log_softmax(-1)
        expected = rows[range(len(rows)), choice.token_ids].tolist()
        assert choice.logprobs.token_logprobs == pytest.approx(expected, abs=1e-5)
    texts = ["", ""]
    for chunk in client.completions.create(**ask, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in reply.choices]


def test_chats_whole_and_streamed(server):
    chats = client_of(server).chat.completions
    ask = {"model": "weft", "messages": CHAT, "n": 2, "seed": 1, "max_completion_tokens": 30}
    whole = checked(chats.create(**ask, logprobs=True, top_logprobs=2))
    options = {"include_usage": True}
    *chunks, last = map(checked, chats.create(**ask, stream=True, stream_options=options))
    assert last.usage == whole.usage
    for choice in whole.choices:
        assert {len(token.top_logprobs) for token in choice.logprobs.content} == {2}
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.delta.content for piece in own) == choice.message.content
        assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", choice.finish_reason)


def test_errors_become_the_clients_own(server):
    with pytest.raises(openai.AuthenticationError):
        client_of(server, "wrong").models.list()
    with pytest.raises(openai.BadRequestError) as refused:
        client_of(server).completions.create(model="weft", prompt="a", presence_penalty=1)
    assert refused.value.param == "presence_penalty"
    with pytest.raises(openai.BadRequestError) as refused:
        client_of(server).chat.completions.create(model="weft", messages=CHAT, max_tokens=10**6)
    assert refused.value.code == "context_length_exceeded"


def test_32_clients_during_continual_swaps(model):
    extra = {"return_token_ids": True, "min_weight_version": 1}

    def ask_until_ten_versions_have_answered(index):
        replies = []
        while len({events[0]["weight_version"] for events in replies}) < 10:
            reply = client.completions.create(
                model="weft", **PROBE, logprobs=0, stream=index % 2 == 1, extra_body=extra
            )
            replies.append([event.to_dict() for event in (reply if index % 2 else [reply])])
        return replies

    with (
        closing(Trainer(model, "staged")) as trainer,
        serving("sync.source=staged", token=TOKEN) as server,
        client_of(server) as client,
        trainer.staging_continually(),
        ThreadPoolExecutor(32) as pool,
    ):
        results = list(pool.map(ask_until_ten_versions_have_answered, range(32)))
    for replies in results:
        versions = [trainer.check(events) for events in replies]
        assert versions == sorted(versions)
