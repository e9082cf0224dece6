"""`python -m tests.support.provider_process TASKS LATENCY`: serves the simulated model until stdin closes."""

import sys
from contextlib import closing

from experiments.caching_sandbox import CachingSandbox
from rsi.api import SandboxSettings, load_tasks, open_sandbox
from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from tests.support.provider import KEY, LoopbackProvider

with closing(CachingSandbox(open_sandbox(SandboxSettings()))) as sandbox:
    model = open_model(ModelSettings(), Budget(None), tasks=load_tasks(sys.argv[1]).tasks, sandbox=sandbox)
    with LoopbackProvider(model, latency=float(sys.argv[2]), keep=False) as provider:
        print(provider.url, KEY, flush=True)
        sys.stdin.read()
