"""Small trainers, reading what they stage without Weft, and stand-in servers on loopback."""

import http.client
import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from loopback import http_server
from small_llama import CONFIG

import weft

PATIENCE = 120  # seconds; only a failing test waits this long
GPT2 = {
    "model_type": "gpt2",
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 4,
    "n_positions": 64,
    "vocab_size": 300,
    "eos_token_id": 0,
}
SIZES = {"data.seq_len": 12, "train.batch_size": 4, "run.threads": 1}
TRAIN = (
    "train",
    "data.path=synthetic",
    "model.config=config.json",
    "optimizer.schedule=constant",
    "optimizer.warmup_steps=0",
    *(f"{key}={value}" for key, value in SIZES.items()),
)


def model(**changes):
    Path("config.json").write_text(json.dumps(CONFIG | changes))
    return {"model.config": "config.json", **SIZES}


def trainer(*settings, **changes):
    return weft.Engine(model(**changes), {"sync.dir": "sync", "optimizer.lr": 1e-3}, *settings)


def batch(seed=0):
    return weft.Batch(np.random.default_rng(seed).integers(1, 200, (4, 12)))


def step(engine, seed=0):
    engine.fwd_bwd(batch(seed))
    engine.update()


def step_and_stage(engine):
    step(engine, engine.progress.step)
    return engine.prepare_weight_sync().wait()


def take(receiver):
    weights = receiver.take(PATIENCE)
    if weights is None:
        receiver.check()
    assert weights is not None
    return weights


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def versions(folder="sync"):
    return sorted(int(path.name[8:]) for path in Path(folder).glob("version-*[0-9]"))


def stored(folder):
    """Each tensor's type, shape and bytes, by the safetensors headers alone."""
    tensors = {}
    for path in Path(folder).resolve().glob("*.safetensors"):
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if name != "__metadata__":
                first, end = entry["data_offsets"]
                assert name not in tensors
                tensors[name] = entry["dtype"], entry["shape"], data[start + first : start + end]
    assert tensors
    return tensors


def as_fp32(dtype, data):
    return data if dtype == "F32" else (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes()


def held(engine):
    return {name: engine.read_parameter(name).tobytes() for name in engine.parameters}


def assert_holds(engine, export):
    """The engine's weights are the folder's, bit for bit, and it computes with them."""
    expected = {name: as_fp32(dtype, data) for name, (dtype, _, data) in stored(export).items()}
    assert held(engine) == expected
    with weft.Engine(SIZES, {"model.path": export}) as loaded:
        assert engine.score(batch()).logprobs.tobytes() == loaded.score(batch()).logprobs.tobytes()


def flip(path, offset):
    with Path(path).open("r+b") as file:
        file.seek(offset, 0 if offset >= 0 else 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))


def get(url, route, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    try:
        connection.request("GET", route, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def stand_in(answer):
    """A server's address. `answer(request)` gives a status, a body, and optionally how many of its
    bytes are sent before the connection is cut."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(OSError, http.client.HTTPException):  # either end may have left
                status, body, *sent = answer(self)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body[: sent[0]] if sent else body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return http_server(Handler)


def relay(url, tamper):
    """A stand-in for the network: `tamper(route, status, body)` gives what the receiver gets."""

    def answer(request):
        headers = {"Range": request.headers["Range"]} if request.headers["Range"] else {}
        return tamper(request.path, *get(url, request.path, **headers))

    return stand_in(answer)
