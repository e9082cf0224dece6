"""Sends each rollout to the least busy node, and retries on another if that node dies."""

import logging
import os
import threading
import time
from collections.abc import Sequence

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError
from tenacity import Retrying, before_sleep_log, retry_if_exception_type

from rsi.core.errors import InfrastructureError
from rsi.models.budget import Budget
from rsi.runs.executor import RolloutRequest, RolloutResult
from rsi.runs.ray.node_client import NodeClient
from rsi.runs.ray.serialization import serialize_value
from rsi.runs.settings import Settings
from rsi.sandbox.protocol import DirectorySnapshot
from rsi.tasks.agent_result import StageStore
from rsi.tasks.task import Task

NODE_DISCOVERY_SECONDS = 30  # the interval between two checks for new nodes
NODE_ERRORS = (RayActorError, ActorUnschedulableError)

_logger = logging.getLogger(__name__)


class RayExecutor:
    def __init__(self, settings: Settings, tasks: Sequence[Task], budget: Budget) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        address = settings.executor.address or "auto"
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InfrastructureError(f"no Ray cluster answers at {address}; start one with `ray start`") from error
        self._parallel, self._budget = settings.executor.parallel, budget
        self._snapshots: dict[str, DirectorySnapshot] = {}
        # A live model is given no task.
        task_payload = serialize_value([] if settings.model.kind == "live" else tasks, self._snapshots)
        recording = settings.model.recording.read_bytes() if settings.model.recording else None
        self._start_arguments = [ray.put(part) for part in (settings, task_payload, recording)]
        self._nodes: dict[str, NodeClient] = {}
        self._lost_nodes: list[NodeClient] = []
        self._last_discovery = -float("inf")
        self._lock = threading.Lock()

    def run(self, request: RolloutRequest, cache: StageStore) -> RolloutResult:
        retrying = Retrying(
            retry=retry_if_exception_type(NODE_ERRORS), before_sleep=before_sleep_log(_logger, logging.INFO)
        )
        return retrying(self._run_on_node, serialize_value(request, self._snapshots), cache)

    def _run_on_node(self, payload: bytes, cache: StageStore) -> RolloutResult:
        node = self._acquire_node()
        try:
            return node.run(payload, cache)
        except NODE_ERRORS:
            self._lost_nodes.append(node)  # the stages that it finished are already in the cache
            raise
        finally:
            with self._lock:
                node.rollout_count -= 1

    def close(self) -> None:
        for node in self._nodes.values():
            if node not in self._lost_nodes:
                node.close()
        ray.shutdown()

    def _acquire_node(self) -> NodeClient:
        with self._lock:
            if time.monotonic() - self._last_discovery > NODE_DISCOVERY_SECONDS:
                self._add_new_nodes()
            alive = [node for node in self._nodes.values() if node not in self._lost_nodes]
            if not alive:
                raise InfrastructureError("the Ray cluster has no working node with a CPU left")
            node = min(alive, key=lambda node: (node.rollout_count + 1) / node.cores)
            node.rollout_count += 1
            return node

    def _add_new_nodes(self) -> None:
        self._last_discovery = time.monotonic()
        for node_info in ray.nodes():  # type: ignore[no-untyped-call]
            cores = node_info["Resources"].get("CPU", 0)
            if node_info["Alive"] and cores and node_info["NodeID"] not in self._nodes:
                node = NodeClient(node_info["NodeID"], cores, self._parallel, self._budget, self._snapshots)
                node.start(*self._start_arguments)
                self._nodes[node_info["NodeID"]] = node
