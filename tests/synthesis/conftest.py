import pytest

from experiments.caching_sandbox import CachingSandbox
from rsi.models.terms import Terms
from rsi.synthesis.engine import Engine
from rsi.tasks.suite import get_verdict
from rsi.tasks.view import Program
from strategy_schema.strategy import Strategy
from tests.support.scripted_model import CLAMP


@pytest.fixture(scope="session")
def caching_sandbox(sandbox):
    """Most of these tests run the same few jobs."""
    return CachingSandbox(sandbox)


@pytest.fixture
def synthesize(caching_sandbox):
    def run(model, strategy=None, view=CLAMP, store=None, draw=0, **terms):
        return Engine(model, caching_sandbox, Terms(**terms), store).synthesize(strategy or Strategy(), view, draw)

    return run


@pytest.fixture
def run_suite(sandbox):
    def run(suite, source, view=CLAMP, path="solution.py"):
        return get_verdict(sandbox.run(suite.create_job(view, Program(changes={path: source}))))

    return run
