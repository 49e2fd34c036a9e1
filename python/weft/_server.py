"""The OpenAI-style server behind `weft serve`; docs/serving.md is the manual."""

import math
import time

from weft import _abi, _convert, _settings
from weft._errors import ArgumentError
from weft._library import lib
from weft._settings import Settings
from weft._sync import _Service
from weft._worker import POLL_SECONDS


class Server(_Service):
    """Serves model.path, or the latest weights of sync.source, on threads of its own.

    Closing answers the requests under way with code 503.
    """

    url: str  # with the port that it got

    def __init__(self, *settings: Settings) -> None:
        native = _settings.to_native(settings)
        super().__init__("server")
        self._handle = handle = _abi.server_p()
        self._worker.release = lambda: lib.weft_server_close(handle)
        self._worker.call(lambda: lib.weft_server_open(handle, native))
        self.url = lib.weft_server_url(handle).decode()

    def __enter__(self) -> "Server":
        return self

    def wait(self, timeout: float | None = None) -> None:
        """Waits for `timeout` seconds or for ever, and raises a failure that ends the serving."""
        seconds = math.inf if timeout is None else _convert.real(timeout, "timeout")
        if not seconds >= 0:
            raise ArgumentError("timeout must not be negative")
        deadline = time.monotonic() + seconds

        def wait_a_little() -> None:
            left = min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
            lib.weft_server_wait(self._handle, left)

        while True:
            self._worker.call(wait_a_little)
            if time.monotonic() >= deadline:
                return
