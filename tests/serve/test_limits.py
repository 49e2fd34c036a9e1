"""Who may call the server, how much they may ask, and how it starts and ends."""

import http.client
import json
import socket
from contextlib import ExitStack, suppress

import pytest
from serving import ENDLESS, JSON, read_events, serving, wait_for

SHORT = {"prompt": [1], "max_tokens": 1}


def assert_idle(server):
    wait_for(lambda: server.health()["requests"] == 0)
    assert [server.health()[name] for name in ("sequences", "cache_pages")] == [0, 0]


def test_a_web_page_gets_no_answer(server):
    def code(**headers):
        return server.ask("/v1/completions", SHORT, JSON | headers)[0]

    assert server.url.startswith("http://127.0.0.1:")
    assert [code(Host=name) for name in ("localhost:80", "[::1]:80", "127.0.0.1")] == [200] * 3
    assert code(Host="rebound.example") == code(Host="127.0.0.1.rebound.example") == 403
    assert code(Origin="https://page.example") == code(Origin="null") == 403
    assert code(**{"Content-Type": "text/plain"}) == 415
    assert code(**{"Content-Type": "application/json; charset=utf-8"}) == 200


def test_a_token_is_required_once_there_is_one(model):
    with serving(f"model.path={model}", token="s3cret-of-this-test") as server:

        def code(value):
            return server.ask("/health", headers={"Authorization": value})[0]

        assert server.ask("/health")[0] == server.ask("/v1/completions", SHORT)[0] == 401
        wrong = ("Bearer s3cret", "Bearer s3cret-of-this-test2", "Bearer ", "s3cret-of-this-test")
        assert [code(value) for value in wrong] == [401] * 4
        assert code("Bearer s3cret-of-this-test") == 200
        assert "s3cret" not in server.log()


@pytest.mark.parametrize(
    ("setting", "token", "status", "words"),
    [
        ("serve.host=0.0.0.0", None, 2, "WEFT_TOKEN"),
        ("serve.host=::", "", 2, "WEFT_TOKEN"),
        ("run.threads=1", "two words", 2, "without spaces"),
        ("model.path=null", None, 2, "sync.source"),
        ("sync.source=localhost:8100", None, 2, "http://host:8000"),
        ("model.path=./missing", None, 1, "missing"),
        ("serve.cache_gib=1e-9", None, 2, "serve.cache_gib"),
        ("serve.port={taken}", None, 1, "port 0"),
    ],
)
def test_it_refuses_to_start(weft, model, server, setting, token, status, words):
    settings = [f"model.path={model}", "serve.port=0", setting.format(taken=server.address[1])]
    result = weft("serve", *settings, env={"WEFT_TOKEN": token}, check=False)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr


def test_a_runs_config_serves_without_touching_the_run(model):
    before = sorted(model.parent.rglob("*"))
    with serving(model.parent / "config.yaml", f"run.dir={model.parent}") as server:
        server.complete(**SHORT)
    assert sorted(model.parent.rglob("*")) == before


def test_a_large_body_is_refused(server):
    body = json.dumps(SHORT).encode().ljust(2**20)
    assert server.ask("/v1/completions", body)[0] == 200
    assert server.ask("/v1/completions", body + b" ")[0] == 413
    assert server.ask("/v1/completions", iter([body, b" "]))[0] == 413  # in chunks
    assert server.ask("/v1/completions", b"", JSON | {"Content-Length": str(2**40)})[0] == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences(server, stream):
    with server.sending("/v1/completions", ENDLESS | {"stream": stream}):
        wait_for(lambda: server.health()["cache_pages"] >= 64)
        server.complete(**SHORT)  # which joins the batch, and does not wait for its end
    assert_idle(server)


def test_requests_and_connections_have_limits(model):
    with serving(f"model.path={model}", "serve.max_requests=1") as server:
        with server.sending("/v1/completions", ENDLESS):
            wait_for(lambda: server.health()["requests"] == 1)
            status, reply = server.ask("/v1/completions", SHORT)
            assert (status, "serve.max_requests" in reply["error"]["message"]) == (503, True)
        assert_idle(server)

        def is_answered():
            with suppress(ConnectionError, http.client.BadStatusLine):
                return server.health()
            return False

        with ExitStack() as stack:
            for _ in range(80):
                stack.enter_context(socket.create_connection(server.address))
            wait_for(
                lambda: (
                    stack.enter_context(socket.create_connection(server.address))
                    and not is_answered()
                )
            )
        wait_for(is_answered)


def test_only_the_clients_silence_counts_as_idle(model):
    settings = ["serve.idle_timeout=1", "serve.version_timeout=1.5"]
    with (
        serving(f"model.path={model}", *settings) as server,
        socket.create_connection(server.address, timeout=300) as silent,
    ):
        silent.sendall(b"POST /v1/completions HTTP/1.1\r\n")
        status, reply = server.ask("/v1/completions", SHORT | {"min_weight_version": 1})
        assert (status, reply["error"]["code"]) == (503, "weights_not_ready")
        assert silent.recv(1) == b""


def test_sigterm_tells_every_client(model):
    with (
        serving(f"model.path={model}") as server,
        server.sending("/v1/completions", ENDLESS) as whole,
        server.sending("/v1/completions", ENDLESS | {"stream": True, "n": 1}) as streamed,
    ):
        started = streamed.getresponse()
        wait_for(lambda: server.health()["requests"] == 2)
        server.process.terminate()
        assert "stopping" in read_events(started)[-1]["error"]["message"]
        assert whole.getresponse().status == 503
        assert server.process.wait(timeout=300) == 128 + 15
