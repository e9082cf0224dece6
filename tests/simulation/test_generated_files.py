from rsi.sandbox.protocol import ShellCommand
from rsi.scoring.score import score
from rsi.simulation.generated_files import FileGenerator
from rsi.tasks.suite import SUITE_DIRECTORY, Suite
from rsi.tasks.task import Verifier
from tests.support.clamp_task import create_clamp_task


def test_generate_suite_grades_by_output_if_the_verifier_does(sandbox):
    checks = "assert [clamp(x, 0, 3) for x in range(-1, 6)] == [0, 0, 1, 2, 3, 3, 3]"
    tests = {"test_it.py": f"from solution import clamp\n\ndef test_it():\n    {checks}\n"}
    command = ShellCommand(command="python3 -m pytest -rA $TEST_DIR/test_it.py; exit 0")
    task = create_clamp_task().replace(verifier=Verifier(command=command, tests=tests, rule="pytest_output"))
    files = {
        path.removeprefix(f"{SUITE_DIRECTORY}/"): text
        for path, text in FileGenerator(sandbox, task).generate_suite(1, None).items()
    }
    assert "run-tests.sh" in files
    assert score(sandbox, task, Suite.from_files(files)).joint_success
