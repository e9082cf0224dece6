"""The actor on each node. It runs the local executor with the driver's budget and stage cache."""

import itertools
import queue
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

from rsi.core.errors import EnvironmentSetupError, InputError, Stopped
from rsi.models.budget import Budget
from rsi.runs.executor import LocalExecutor, RolloutResult
from rsi.runs.model_factory import open_model
from rsi.runs.ray.serialization import DirectoryCache
from rsi.runs.run_inputs import open_sandbox_for_source
from rsi.runs.settings import Settings
from rsi.tasks.agent_result import StageResult, StageStore

# Returned and not raised, because Ray would wrap them in a traceback.
EXPECTED_ERRORS = (EnvironmentSetupError, InputError, Stopped)


class Driver(Protocol):
    """The operations that an actor can request from the driver."""

    def reserve(self, usd: float) -> None: ...
    def settle(self, reserved: float, actual: float) -> None: ...
    def get_cache(self, rollout_id: int) -> StageStore: ...
    def archive_directory(self, digest: str) -> bytes: ...


# Ray pickles a request with its closure, so a request must not refer to `self`.
type DriverRequest[Response] = Callable[[Driver], Response]


class _DriverChannel:
    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[tuple[int, DriverRequest[object]]] = queue.SimpleQueue()
        self.futures: dict[int, Future[Any]] = {}
        self._request_ids = itertools.count()

    def call[Response](self, request: DriverRequest[Response]) -> Response:
        request_id = next(self._request_ids)
        future = self.futures[request_id] = Future[Response]()
        self.requests.put((request_id, request))
        return future.result()


class RolloutActor:
    def __init__(self) -> None:
        self._channel = _DriverChannel()
        self._stack = ExitStack()
        self._directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="rsi-worker-")))
        self._directory_cache = DirectoryCache(
            self._directory, lambda digest: self._channel.call(lambda driver: driver.archive_directory(digest))
        )

    def start(self, settings: Settings, tasks: bytes, recording: bytes | None) -> Exception | None:
        model_settings = settings.model
        if recording is not None and model_settings.recording:
            (copy := self._directory / model_settings.recording.name).write_bytes(recording)
            model_settings = model_settings.model_copy(update={"recording": copy})
        try:
            sandbox = open_sandbox_for_source(settings.sandbox, settings.tasks.source, settings.model.kind)
            self._stack.enter_context(closing(sandbox))
            budget, known_tasks = _RemoteBudget(self._channel), self._directory_cache.deserialize_value(tasks)
            model = open_model(model_settings, budget, tasks=known_tasks, sandbox=sandbox, seed=settings.seed)
        except EXPECTED_ERRORS as error:
            return error
        self._executor = LocalExecutor(settings, model, sandbox)
        return None

    def run(self, rollout_id: int, payload: bytes) -> RolloutResult | Exception:
        try:
            request = self._directory_cache.deserialize_value(payload)
            return self._executor.run(request, _RemoteStageCache(self._channel, rollout_id))
        except EXPECTED_ERRORS as error:
            return error

    def wait_for_request(self) -> tuple[int, DriverRequest[object]]:
        """Return the next request and its id. The driver polls this, since an actor cannot call its driver."""
        return self._channel.requests.get()

    def set_response(self, request_id: int, value: object) -> None:
        future = self._channel.futures.pop(request_id)
        if isinstance(value, Exception):
            future.set_exception(value)
        else:
            future.set_result(value)

    def close(self) -> None:
        self._stack.close()


class _RemoteBudget(Budget):
    def __init__(self, channel: _DriverChannel) -> None:
        super().__init__(cap=None)
        self._channel = channel

    def reserve(self, usd: float) -> None:
        self._channel.call(lambda driver: driver.reserve(usd))

    def settle(self, reserved: float, actual: float) -> None:
        self._channel.call(lambda driver: driver.settle(reserved, actual))


class _RemoteStageCache:
    def __init__(self, channel: _DriverChannel, rollout_id: int) -> None:
        self._channel, self._rollout_id = channel, rollout_id

    def get(self, key: str) -> StageResult | None:
        rollout_id = self._rollout_id
        return self._channel.call(lambda driver: driver.get_cache(rollout_id).get(key))

    def put(self, result: StageResult) -> None:
        rollout_id = self._rollout_id
        self._channel.call(lambda driver: driver.get_cache(rollout_id).put(result))
