"""What a fresh process does, since LiteLLM acts while it is imported and only once."""

import json
import os
import subprocess
import sys
from pathlib import Path

import rsi
from tests.support.provider import KEY, LoopbackProvider, ProviderReply

CALLS = """
import json, os, sys, time
from concurrent.futures import ThreadPoolExecutor
url, other_addresses = sys.argv[1], []

def block_other_addresses(event, arguments):
    address = {"socket.connect": arguments[-1:], "socket.getaddrinfo": [arguments[:2]]}.get(event)
    if address and "http://%s:%s" % tuple(address[0][:2]) != url:
        other_addresses.append(address)
        raise OSError("blocked by the test")

sys.addaudithook(block_other_addresses)
from rsi.models.budget import Budget
from rsi.runs.model_factory import open_model
from rsi.models.protocol import ModelRequest
from rsi.models.settings import ModelSettings

request, texts = ModelRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=99), set()
for settings in json.loads(sys.argv[2]):
    model = open_model(ModelSettings(api_base=url, prices={"input": 0, "output": 0}, retries=0, **settings), Budget(0))
    with ThreadPoolExecutor(8) as pool:
        texts |= {reply.text for reply in pool.map(model.complete, [request] * 8)}
time.sleep(0.3)  # LiteLLM logs a call after it has returned
print(json.dumps({"texts": sorted(texts), "other_addresses": other_addresses, "dotenv": "FROM_DOTENV" in os.environ}))
"""
NO_KEY = """
import sys
from rsi.core.errors import InputError
from rsi.models.preflight import check_model
from rsi.models.settings import ModelSettings
try:
    check_model(ModelSettings(name="anthropic/claude-opus-4-6"))
except InputError as error:
    print(error, "litellm" in sys.modules)
"""


def run_python(code, *arguments, directory, **variables):
    variables |= {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(rsi.__file__).parents[1])}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True, timeout=300)


def test_complete_connects_only_to_the_provider_and_reads_no_dotenv(tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    models = [
        {"name": "anthropic/claude-opus-4-6"},
        {"name": "openai/gpt-6.2-sol"},
        {"name": "openai/llama-3-unlisted"},
        {"name": "ollama_chat/llama3-unlisted:8b", "context_tokens": 32768},
    ]
    with LoopbackProvider([ProviderReply("hi")], key=None) as provider:
        process = run_python(CALLS, provider.url, json.dumps(models), directory=tmp_path, ANTHROPIC_API_KEY=KEY)
    assert process.stderr == ""
    assert json.loads(process.stdout) == {"texts": ["hi"], "other_addresses": [], "dotenv": False}
    assert provider.received == 32
    assert provider.requests[-1].body["options"] == {"num_ctx": 32768, "num_predict": 99}


def test_check_model_reports_a_missing_key_without_importing_litellm(tmp_path):
    assert run_python(NO_KEY, directory=tmp_path).stdout.endswith("set ANTHROPIC_API_KEY in the environment False\n")
