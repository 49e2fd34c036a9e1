"""A very small model, `weft serve` processes around it, and a trainer that stages it."""

import http.client
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

import weft

COMMAND = Path(os.environ["WEFT_BUILD"], "bin", "weft")
JSON = {"Content-Type": "application/json"}
END_OF_STREAM = "[DONE]"
# The tokenizer has only 300 ids, most of them single bytes, so samples are full of broken UTF-8.
MODEL = {
    "model_type": "llama",
    "vocab_size": 300,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 100_000,
    "tie_word_embeddings": True,
}
ENDLESS = {"prompt": [5], "n": 64, "max_tokens": 99_000, "ignore_eos": True}
PROBE = {"prompt": [7, 8, 9], "n": 2, "seed": 3, "max_tokens": 12, "temperature": 0.7}


def make_model(folder, **changes):
    words = ["the", "loom", "weaves", "a", "thread", "of", "red", "wool", "slowly", "and"]
    (folder / "text.txt").write_text(" ".join(random.Random(0).choices(words, k=900)))
    (folder / "config.json").write_text(json.dumps(MODEL | changes))
    result = weft.train(
        {
            "model.config": folder / "config.json",
            "data": {"path": folder / "text.txt", "seq_len": 16},
            "train": {"batch_size": 4, "steps": 1},
            "run": {"dir": folder / "run", "threads": 1},
        }
    )
    return Path(result.folder, "model")


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return found


class Client:
    def __init__(self, url, process=None, log=None):
        self.url, self.process, self._log = url, process, log
        self.address = urlsplit(url).hostname, urlsplit(url).port

    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    @contextmanager
    def sending(self, path, body=None, headers=JSON):
        """The connection, whose reply has not been read."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(*self.address, timeout=300)) as connection:
            connection.request("GET" if body is None else "POST", path, data, headers)
            yield connection

    def ask(self, path, body=None, headers=JSON):
        with self.sending(path, body, headers) as connection:
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    def health(self):
        return self.ask("/health")[1]

    def complete(self, **body):
        status, reply = self.ask(route_of(body), body)
        assert status == 200, reply
        return reply

    def stream(self, **body):
        with self.sending(route_of(body), {**body, "stream": True}) as connection:
            *events, last = read_events(connection.getresponse())
        assert last == END_OF_STREAM
        return events


def route_of(body):
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


def read_events(reply):
    assert (reply.status, reply.getheader("Content-Type")) == (200, "text/event-stream")
    *blocks, rest = reply.read().decode("ascii").split("\n\n")
    assert rest == ""
    assert all(block.startswith("data: ") for block in blocks)
    return [b[6:] if b[6:] == END_OF_STREAM else json.loads(b[6:]) for b in blocks]


@contextmanager
def serving(*settings, token=None):
    """A worker on a free port. Unless the test has ended it, it must stop cleanly."""
    environment = {name: value for name, value in os.environ.items() if name != "WEFT_TOKEN"}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [COMMAND, "serve", "serve.port=0", "run.threads=1", *settings],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment | ({"WEFT_TOKEN": token} if token else {}),
        ) as process,
    ):
        try:
            client = Client(process.stdout.readline().strip(), process, log)
            assert client.url, client.log()
            yield client
            if process.returncode is None:
                process.terminate()
                assert process.wait(timeout=300) == 128 + 15, client.log()
        finally:
            process.kill()


def as_tuple(ids, logprobs):
    return list(ids), np.float32(logprobs).tobytes()


class Trainer:
    """Stages versions, and keeps for each what its own engine makes of PROBE."""

    def __init__(self, model, folder, **settings):
        self.engine = weft.Engine(
            {
                "model.path": model,
                "data.seq_len": 16,
                "train.batch_size": 1,
                "optimizer": {"lr": 0.01, "schedule": "constant", "warmup_steps": 0},
                "run.threads": 1,
                "sync.dir": folder,
            },
            settings,
        )
        self.vocab_limit = weft.Tokenizer(model).vocab_size
        self.versions = {}

    def close(self):
        self.engine.close()

    def stage(self):
        self.engine.fwd_bwd(weft.Batch([random.Random(len(self.versions)).sample(range(200), 16)]))
        self.engine.update()
        options = dict(PROBE)
        samples = self.engine.generate(
            [options.pop("prompt")], vocab_limit=self.vocab_limit, **options
        )
        manifest = self.engine.prepare_weight_sync()
        made = [as_tuple(sample.ids, sample.logprobs) for sample in samples]
        self.versions[manifest.version] = (manifest.step, manifest.digest, made)
        return manifest

    @contextmanager
    def staging_continually(self):
        stop, failures = threading.Event(), []

        def keep_staging():
            try:
                while not stop.is_set():
                    self.stage()
            except weft.WeftError as error:
                failures.append(error)

        thread = threading.Thread(target=keep_staging)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert not failures

    def check(self, events):
        """The version that made a reply to PROBE, or its events, bit for bit."""
        ((version, step, digest),) = {
            (event["weight_version"], event["weight_step"], event["weight_digest"])
            for event in events
        }
        made = [([], []) for _ in range(PROBE["n"])]
        for choice in (choice for event in events for choice in event["choices"]):
            made[choice["index"]][0].extend(choice["token_ids"])
            made[choice["index"]][1].extend(choice["logprobs"]["token_logprobs"])
        assert (step, digest, [as_tuple(*each) for each in made]) == self.versions[version]
        return version
