import pytest

from rsi.agents.external.suite_extraction import extract_suite
from rsi.sandbox.protocol import Environment
from rsi.tasks.suite import Suite, get_verdict
from rsi.tasks.view import INITIAL_PROGRAM, Program, TaskView

VIEW = TaskView(instruction="Return 2.", files={"answer.py": "VALUE = 1\n"}, focus=("answer.py", "load_test.py"))


def get_verdicts(sandbox, suite, view, repair):
    programs = (INITIAL_PROGRAM, Program(changes=repair))
    return [get_verdict(sandbox.run(suite.create_job(view, program))) for program in programs]


def test_extract_suite_prefers_agent_tests_to_other_files():
    changes = {"agent-tests/test_a.py": "a", "agent-tests/old.py": None, "tests/test_b.py": "b", "answer.py": "c"}
    assert extract_suite(changes, VIEW) == Suite.from_files({"test_a.py": "a"})


@pytest.mark.parametrize(
    "path", ["answer.py", "load_test.py", "agent-tests/notes.md", "tests/data.txt", "env/site-packages/x/test_x.py"]
)
def test_extract_suite_is_empty_without_a_test_file(path):
    assert extract_suite({path: "text", "test_deleted.py": None}, VIEW) == Suite()


def test_extract_suite_runs_pytest_files_at_their_paths_without_the_source_changes(sandbox):
    repair = {"answer.py": "VALUE = 2\n", "package/test/client.py": ""}
    tests = {
        "tests/it's here/test_value.py": "import answer\ndef test_value(expected): assert answer.VALUE == expected\n",
        "tests/conftest.py": "import pytest\n@pytest.fixture\ndef expected(): return int(open('tests/value').read())\n",
        "tests/value": "2",
    }
    suite = extract_suite(repair | tests, VIEW)
    assert set(suite.files) == {"run-tests.sh", *(f"overlay/{path}" for path in tests)}
    assert get_verdicts(sandbox, suite, VIEW, repair) == ["fail", "pass"]


def test_extract_suite_runs_javascript_files_with_node(sandbox):
    view = TaskView(instruction="Export 2.", files={"a.js": "exports.a = 1"}, environment=Environment(tools=("node",)))
    repair = {"a.js": "exports.a = 2"}
    suite = extract_suite(repair | {"a.test.js": "require('assert').equal(require('./a').a, 2)"}, view)
    assert get_verdicts(sandbox, suite, view, repair) == ["fail", "pass"]
