"""The latency that the model gateway adds to a streamed Messages call, with 64 calls in flight."""

import argparse
import http.client
import json
import os
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import numpy as np

from rsi.agents.external.gateway import open_gateway
from rsi.models.budget import Budget
from rsi.models.live_model import LiveModel
from rsi.models.prices import require_prices
from rsi.models.settings import ModelSettings

AGENT_COUNT = 64
PROVIDER_LATENCY_SECONDS = 2
MODEL_NAME = "claude-sonnet-4-6"
PROVIDER_SOURCE = f"""
import sys
from tests.support.provider import LoopbackProvider, ProviderReply
replies = [ProviderReply("word " * 400)]
with LoopbackProvider(replies, latency={PROVIDER_LATENCY_SECONDS}, key=None, keep=False) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""
# 90 kB, about the size of Claude Code's first request.
MESSAGES = [{"role": "assistant" if index % 2 else "user", "content": f"{index:04} " * 440} for index in range(41)]
REQUEST_BODY = json.dumps({"model": MODEL_NAME, "max_tokens": 4096, "stream": True, "messages": MESSAGES}).encode()


def time_call(connection: http.client.HTTPConnection) -> float:
    start_time = time.perf_counter()
    connection.request("POST", "/v1/messages", REQUEST_BODY)
    response = connection.getresponse()
    if b"message_stop" not in (body := response.read()):
        raise RuntimeError(f"status {response.status}: {body[:200]!r}")
    return 1000 * (time.perf_counter() - start_time)


def run_agent(provider_url: str, call_count: int, socket_path: str | None, index: int) -> list[float]:
    """Return the milliseconds of `call_count` consecutive calls, through `socket_path` if it is given."""
    with closing(http.client.HTTPConnection(urlsplit(provider_url).netloc)) as connection:
        if socket_path:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(socket_path)
        time.sleep(random.Random(index).uniform(0, PROVIDER_LATENCY_SECONDS))  # agents do not call in lockstep
        return [time_call(connection) for _ in range(call_count)]


def run_agents(provider_url: str, call_count: int, socket_paths: list[str | None]) -> list[float]:
    with ThreadPoolExecutor(AGENT_COUNT) as pool:
        results = pool.map(partial(run_agent, provider_url, call_count), socket_paths, range(AGENT_COUNT))
        return [milliseconds for result in results for milliseconds in result]


def measure_latency(round_count: int, call_count: int) -> dict[str, float]:
    """Alternate direct calls and calls through the gateway. The provider and the agents have their own processes."""
    os.environ["ANTHROPIC_API_KEY"] = "loopback-provider-key"
    with ExitStack() as stack:
        command = [sys.executable, "-c", PROVIDER_SOURCE]
        provider = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert provider.stdout
        url = provider.stdout.readline().decode().strip()
        settings = ModelSettings(name=f"anthropic/{MODEL_NAME}", api_base=url)
        model = LiveModel(settings, require_prices(settings), Budget(None))
        sessions = [
            stack.enter_context(open_gateway(model, allowance=10**9, instructions="0000")) for _ in range(AGENT_COUNT)
        ]
        socket_paths: list[str | None] = [str(session.socket_path) for session in sessions]
        agents = stack.enter_context(ProcessPoolExecutor(1))
        direct_times, gateway_times, start_cpu_time = [], [], time.process_time()
        for _ in range(round_count):
            direct_times += agents.submit(run_agents, url, call_count, [None] * AGENT_COUNT).result()
            gateway_times += agents.submit(run_agents, url, call_count, socket_paths).result()
        cpu_seconds = time.process_time() - start_cpu_time
    report = {"calls": len(gateway_times), "gateway_cpu_ms": 1000 * cpu_seconds / len(gateway_times)}
    for percentile in (50, 95):
        direct, gateway = (float(np.percentile(times, percentile)) for times in (direct_times, gateway_times))
        report |= {f"direct_p{percentile}_ms": direct, f"added_p{percentile}_ms": gateway - direct}
    retry_seconds = sum(session.retry_seconds for session in sessions)
    return report | {"retry_seconds": retry_seconds, "load_average": os.getloadavg()[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quick", action="store_true", help="128 calls on each route and not 768")
    args = parser.parse_args()
    report = measure_latency(1, 2) if args.quick else measure_latency(3, 4)
    print(json.dumps(report) if args.json else "\n".join(f"{key}: {value:g}" for key, value in report.items()))
