"""A rollout worker that makes its completions up, so that a test can spoil its replies."""

import json
import random
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from loopback import http_server


def staged(folder):
    manifest = json.loads(Path(folder, "latest/manifest.json").read_text())
    return {f"weight_{name}": manifest[name] for name in ("version", "step", "digest")}


def invent(request, vocabulary):
    """Full-length completions with no stop id, which depend on the seed alone."""
    rng, length = random.Random(request["seed"]), request["max_tokens"]
    ids = [token for token in range(vocabulary) if token not in request["stop_token_ids"]]
    return [
        {
            "token_ids": rng.choices(ids, k=length),
            "logprobs": {"token_logprobs": [-rng.randrange(8, 48) / 8 for _ in range(length)]},
        }
        for _ in range(request["n"])
    ]


def stand_in_worker(folder, vocabulary, spoil=lambda request, reply: None):
    """Follows the sync.dir `folder`, and gives its address. `spoil` may change each reply."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, code, reply):
            body = json.dumps(reply).encode()
            with suppress(ConnectionError):
                self.send_response(code)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def do_GET(self):
            try:
                self.answer(200, staged(folder))
            except FileNotFoundError:
                self.answer(503, {})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            deadline = time.monotonic() + 60
            while (reply := staged(folder))["weight_version"] < request["min_weight_version"]:
                assert time.monotonic() < deadline
                time.sleep(0.002)
            reply["choices"] = invent(request, vocabulary)
            spoil(request, reply)
            self.answer(200, reply)

        def log_message(self, *_):
            pass

    return http_server(Handler)
