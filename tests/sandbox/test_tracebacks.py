"""pytest's failure reports cost little, and keep their text."""

import pytest

from rsi.sandbox.protocol import Environment, PytestCommand
from tests.support.docker_engine import get_base_image

METHODS = "".join(
    f"    def method_{index}(self):\n        return (1\n                // 0)\n\n" for index in range(100)
)
SOURCE = f'''class Large:\n{METHODS}\nTEXT = """\n\ndef inside_a_string():\n"""\n\n\ndef last():\n    {{}}["key"]\n'''
FAILURES = """
import pytest, solution
@pytest.mark.parametrize("index", range(20))
def test_method(index): getattr(solution.Large(), f"method_{index}")()
def test_last(): solution.last()
"""
COUNT_PARSES = """
import ast
parse, sizes = ast.parse, []
ast.parse = lambda source, *rest, **options: sizes.append(len(source)) or parse(source, *rest, **options)
def test_parse_count(): assert sum(size > 5000 for size in sizes) <= 2
"""
OPTIONS = {"changes": {"solution.py": SOURCE}, "suite": {"test_it.py": FAILURES + COUNT_PARSES}}


@pytest.mark.parametrize(
    "command",
    [
        "python3 -m pytest --tb=long -l --disable-plugin-autoload",
        "PYTHONPATH=. PYTEST_ADDOPTS= PYTEST_PLUGINS= pytest --tb=short",
    ],
)
def test_shell_job_parses_a_source_file_once_for_all_failures(isolated_worker_driver, command):
    assert "21 failed, 1 passed" in isolated_worker_driver.run_shell(f"{command} agent-tests", **OPTIONS).output


def test_pytest_job_parses_a_source_file_once_for_all_failures(worker_driver):
    assert "21 failed, 1 passed" in worker_driver.run(PytestCommand(arguments=("-v", "agent-tests")), **OPTIONS).output


def test_image_job_parses_a_source_file_once_for_all_failures(get_driver):
    driver = get_driver("docker")
    environment = Environment(image=driver.sandbox.get_image_id(Environment()))
    command = "rm /opt/rsi/python/lib/*/site-packages/_rsi_tracebacks.* && python3 -m pytest agent-tests"
    assert "21 failed, 1 passed" in driver.run_shell(command, environment=environment, **OPTIONS).output


def test_image_job_still_runs_the_images_sitecustomize(get_driver):
    command = """echo 'print("loaded")' > $(echo /usr/lib/python3.*)/sitecustomize.py; python3 -c ''"""
    result = get_driver("docker").run_shell(command, environment=Environment(image=get_base_image()), suite={"a": ""})
    assert result.output == "loaded\n"


def test_patched_pytest_prints_the_same_report(get_driver):
    options = {"changes": {"solution.py": SOURCE}, "suite": {"test_it.py": FAILURES}}
    patched, original = (
        get_driver("bubblewrap").run_shell(
            f"python3 -c 'import sys; {prefix}import pytest; pytest.main([])'", **options
        )
        for prefix in ("", 'assert type(sys.meta_path.pop(0)).__name__ == "PatchingFinder"; ')
    )
    assert patched == original and "21 failed" in patched.output


def test_getrepr_reports_only_the_exception_past_the_cpu_limit(get_driver):
    result = get_driver("bubblewrap").run_pytest(
        FAILURES + "import _rsi_tracebacks; _rsi_tracebacks.MAX_CPU_SECONDS = 0", changes={"solution.py": SOURCE}
    )
    assert result.exit_code == 1 and "def method_1(" not in result.output
    assert [check.message.partition(":")[0] for check in result.checks.values()] == ["ZeroDivisionError"] * 20 + [
        "KeyError"
    ]
