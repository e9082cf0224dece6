"""The driver's client for one node: it sends rollouts to the actor and serves the actor's requests."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rsi.core.errors import Stopped
from rsi.models.budget import Budget
from rsi.runs.executor import RolloutResult
from rsi.runs.ray.actor import DriverRequest, RolloutActor
from rsi.sandbox.directories import create_archive
from rsi.sandbox.protocol import DirectorySnapshot
from rsi.tasks.agent_result import StageStore

SPARE_THREADS = 8  # for requests and responses, while every rollout holds a thread


class NodeClient:
    def __init__(
        self, node_id: str, cores: float, parallel: int, budget: Budget, snapshots: dict[str, DirectorySnapshot]
    ) -> None:
        self.cores, self.rollout_count = cores, 0
        self._budget, self._snapshots = budget, snapshots
        self._caches: dict[int, StageStore] = {}
        self._rollout_ids = itertools.count()
        self._reserved: list[float] | None = []  # None once the node is lost
        self._lock = threading.Lock()
        self._request_pool = ThreadPoolExecutor(parallel + SPARE_THREADS)
        affinity = NodeAffinitySchedulingStrategy(node_id, soft=False)
        options = {"num_cpus": 0, "max_concurrency": parallel + SPARE_THREADS, "scheduling_strategy": affinity}
        self._actor: Any = ray.remote(RolloutActor).options(**options).remote()
        self._started: Any = None
        threading.Thread(target=self._serve_requests, daemon=True).start()

    def start(self, *arguments: object) -> None:
        self._started = self._actor.start.remote(*arguments)

    def run(self, payload: bytes, cache: StageStore) -> RolloutResult:
        rollout_id = next(self._rollout_ids)
        self._caches[rollout_id] = cache
        start_error = ray.get(self._started)
        result: RolloutResult | Exception = start_error or ray.get(self._actor.run.remote(rollout_id, payload))
        del self._caches[rollout_id]
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        with suppress(RayError):
            ray.get(self._actor.close.remote(), timeout=3)
        ray.kill(self._actor)

    def reserve(self, usd: float) -> None:
        self._budget.reserve(usd)
        with self._lock:
            if self._reserved is None:
                self._budget.settle(usd, 0.0)
            else:
                self._reserved.append(usd)

    def settle(self, reserved: float, actual: float) -> None:
        with self._lock:
            if self._reserved is not None:
                self._reserved.remove(reserved)
                self._budget.settle(reserved, actual)

    def get_cache(self, rollout_id: int) -> StageStore:
        return self._caches[rollout_id]

    def archive_directory(self, digest: str) -> bytes:
        return create_archive((".", self._snapshots[digest]))

    def _serve_requests(self) -> None:
        with suppress(RayError):
            while True:
                self._request_pool.submit(self._handle_request, *ray.get(self._actor.wait_for_request.remote()))
        self._request_pool.shutdown(wait=False)
        with self._lock, suppress(Stopped):
            in_flight, self._reserved = self._reserved or [], None
            for usd in in_flight:  # the provider may bill these calls, though nobody read the replies
                self._budget.settle(usd, usd)

    def _handle_request(self, request_id: int, request: DriverRequest[object]) -> None:
        try:
            value = request(self)
        except Exception as error:  # the requesting rollout re-raises it, so it reaches the search
            value = error
        self._actor.set_response.remote(request_id, value)
