"""A preloaded worker returns the same results as a new interpreter."""

import ast

import pytest

from rsi.sandbox.job_encoding import is_standard_pytest
from rsi.sandbox.protocol import Environment, PytestCommand, SandboxJob
from rsi.sandbox.worker_client import TRACEBACKS_SOURCE, WORKER_SOURCES
from rsi.tasks.suite import PYTEST_ARGUMENTS, STANDARD_ENTRY

PADDING = "".join(f'\n\ndef padding_{n}():\n    """{"x" * 500}"""\n' for n in range(40))
LONG_MODULE = f'''"""Its docstring."""
from __future__ import annotations
{PADDING}

class Shape:
    def area(self, side: Undefined) -> int:
        return (side
                // 0)


def last():
    return 1
'''
MIXED_TESTS = """
import logging, subprocess, sys, unittest, warnings, pytest, solution
def test_prints(): print("out"); print("err", file=sys.stderr); subprocess.run(["echo", "child"]); assert [1] == [2]
def test_captures(capfd): subprocess.run(["echo", "child"]); assert capfd.readouterr().out == "child\\n"
def test_logs(caplog): logging.warning("w"); assert not caplog.text
def test_warns(): warnings.warn("w")
def test_deep(): solution.Shape().area(1)
def test_docstring(): assert solution.__doc__ == "Its docstring."
def test_reads(): input()
@pytest.mark.xfail(strict=True)
def test_expected(): pass
class Case(unittest.TestCase):
    def test_it(self): self.assertEqual(1, 2)
"""
PASSING_TEST = "def test_it(): pass"
METADATA = {"shop-1.dist-info/METADATA": "Name: shop\nVersion: 1\n"}
PLUGIN = {"shop-1.dist-info/entry_points.txt": "[pytest11]\nshop = shop", "shop.py": "collect_ignore = print('loaded')"}
CASES = {
    "metadata": (
        METADATA,
        {"test_it.py": "from importlib import metadata\ndef test_it(): assert not metadata.version('shop')"},
    ),
    "plugin": (METADATA | PLUGIN, {"test_it.py": PASSING_TEST}),
    "many kinds": ({"solution.py": LONG_MODULE}, {"test_it.py": MIXED_TESTS}),
    "error on import": ({"solution.py": LONG_MODULE + "\n\n@1\ndef f(): pass\n"}, {"test_it.py": "import solution"}),
    "syntax error": ({"solution.py": LONG_MODULE + "\n\ndef f(:\n"}, {"test_it.py": "import solution"}),
    "warning": (
        {"solution.py": LONG_MODULE + "\n\ndef f(): 1 is 1\n"},
        {"test_it.py": "import solution\n" + PASSING_TEST},
    ),
    "no tests": ({}, {"helper.py": ""}),
    "conftest": ({}, {"conftest.py": "collect_ignore = ['test_it.py']", "test_it.py": PASSING_TEST}),
    "settings": ({"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k no'"}, {"test_it.py": PASSING_TEST}),
    "shadowed module": ({"fractions.py": "ours = 1"}, {"test_it.py": "from fractions import ours\n" + PASSING_TEST}),
}


@pytest.mark.parametrize("case", CASES)
def test_run_matches_result_of_new_interpreter(sandbox, get_driver, case):
    driver, (changes, suite) = get_driver(sandbox.name), CASES[case]
    cold = driver.run_shell(
        "bash agent-tests/run-tests.sh", changes=changes, suite=suite | {"run-tests.sh": STANDARD_ENTRY}
    )
    for _ in ("compiling", "cached"):
        result = driver.run_pytest(suite, changes=changes)
        assert (result.exit_code, result.output) == (cold.exit_code, cold.output)


def test_is_standard_pytest_accepts_metadata_without_entry_points():
    job = SandboxJob(
        environment=Environment(),
        changes=METADATA,
        suite={"test_it.py": PASSING_TEST},
        command=PytestCommand(arguments=PYTEST_ARGUMENTS),
    )
    assert is_standard_pytest(job)


def test_run_recompiles_changed_module(worker_driver):
    code = "import solution; print(solution.last(), solution.last.__code__.co_firstlineno)"
    line = LONG_MODULE.count("\n") - 1
    for source, expected in [
        (LONG_MODULE, f"1 {line}\n"),
        (LONG_MODULE.replace("return 1", "return 2"), f"2 {line}\n"),
        (LONG_MODULE.replace("class Shape:", "class Shape:\n    x = 1"), f"1 {line + 1}\n"),
    ]:
        assert worker_driver.run_python(code, changes={"solution.py": source}).output == expected
    rewrite = "open('solution.py', 'a').write('last = lambda: 3'); import solution; print(solution.last())"
    assert worker_driver.run_python(rewrite, changes={"solution.py": LONG_MODULE}).output == "3\n"


def test_run_does_not_cache_module_overwritten_by_suite(worker_driver):
    changes, code = {"agent-tests/helper.py": LONG_MODULE}, "import helper; print(helper.last())"
    options = {"changes": changes, "variables": {"PYTHONPATH": "agent-tests"}}
    assert worker_driver.run_python(code, suite={"helper.py": "last = lambda: 5"}, **options).output == "5\n"
    assert worker_driver.run_python(code, **options).output == "1\n"


def test_run_respects_pythonhashseed(worker_driver):
    hashes = [
        worker_driver.run_python("print(hash('a'))", variables=variables).output
        for variables in ({}, {}, {"PYTHONHASHSEED": "1"})
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("name", [*WORKER_SOURCES, "tracebacks"])
def test_worker_source_parses_on_oldest_supported_python(name):
    source = WORKER_SOURCES.get(name, TRACEBACKS_SOURCE)
    assert ast.parse(source, feature_version=(3, 7) if name in ("runner", "tracebacks") else (3, 10)).body
