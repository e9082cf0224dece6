"""The host's side of the bytecode cache. A job receives the bytecode of its own source files only."""

import threading
from collections.abc import Hashable

from cachetools import LRUCache

from rsi.sandbox.job_encoding import SUITE_DIRECTORY_NAME
from rsi.sandbox.protocol import SandboxJob
from rsi.sandbox.worker.messages import Request

MAX_CACHE_BYTES = 64_000_000
MIN_MODULE_LENGTH = 1000  # characters; compiling a shorter module is faster than transferring its bytecode
MAX_JOB_LENGTH = 4_000_000  # characters; a larger project imports too few of its modules for the cache to help


class BytecodeCache:
    """Bytecode by source file. It is opaque to the host, whose Python version may differ from the worker's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cache = LRUCache[Hashable, bytes](MAX_CACHE_BYTES, lambda code: 2 * len(code) + MIN_MODULE_LENGTH)

    def attach_to_request(self, job: SandboxJob, build_id: str, request: Request, has_session: bool) -> list[Hashable]:
        """Add the cached bytecode to `request`, and return the keys of the bytecode that the worker will return."""
        workdir = request["command"]["workdir"]
        sources = {
            f"{workdir}/{name}": text
            for name, text in job.changes.items()
            if text and len(text) > MIN_MODULE_LENGTH and name.endswith(".py")
            if not name.startswith(f"{SUITE_DIRECTORY_NAME}/")  # the suite may overwrite it
        }
        if sum(map(len, sources.values())) > MAX_JOB_LENGTH:
            sources = {}
        for name, text in job.suite.items():
            if has_session and name.endswith(".py") and name.rpartition("/")[2].startswith("test_"):
                sources[path := f"{workdir}/{SUITE_DIRECTORY_NAME}/{name}"] = text
                request["rewritten"].add(path)
        missing_keys: list[Hashable] = []
        with self._lock:
            for path, text in sources.items():
                key = build_id, path, path in request["rewritten"], text
                if (code := self._cache.get(key)) is not None:
                    request["bytecode"][path] = code
                else:
                    request["uncompiled"].append(path)
                    missing_keys.append(key)
        return missing_keys

    def store_bytecode(self, keys: list[Hashable], codes: list[bytes]) -> None:
        with self._lock:
            self._cache.update(item for item in zip(keys, codes, strict=False) if len(item[1]) < MAX_JOB_LENGTH)
