import pytest

from rsi.mining.functions.pytest_inlining import SnippetExtractor
from rsi.programs.python_modules import PythonModule

CONFTEST = """
import pytest

@pytest.fixture(params=[1, 2], name="number")
def make_number(request):
    yield request.param
    seen.append("closed")

@pytest.fixture(autouse=True)
def housekeeping(some_plugin):
    pass
"""
HELPERS = "import math\nUNUSED = 1 / 0\ndef floor(x):\n    return math.floor(x)\n"
CASES = {
    "fixture": ("def test(number):\n    seen.append(number)", [1, "closed", 2, "closed"]),
    "indirect": (
        "@pytest.mark.parametrize('number', [7], indirect=True)\ndef test(number):\n    seen.append(number)",
        [7, "closed"],
    ),
    "rows": (
        "ROWS = [(1, 2), pytest.param(3, 4, id='x')]\n"
        "@pytest.mark.parametrize('a, b', ROWS)\ndef test(a, b):\n    seen.append(a + b)",
        [3, 7],
    ),
    "helper": ("from .helpers import floor\ndef test():\n    seen.append(floor(2.5))", [2]),
    "async": ("async def test():\n    seen.append(1)", [1]),
    "capsys": ("def test(capsys):\n    print('hi')\n    seen.append(capsys.readouterr().out)", ["hi\n"]),
    "tmp_path": ("def test(tmp_path, monkeypatch, recwarn):\n    seen.append(tmp_path.is_dir())", [True]),
    "unittest": (
        "import unittest\nclass Mixin:\n    def test(self):\n        seen.append(self.x)\n"
        "class Case(Mixin, unittest.TestCase):\n    def setUp(self):\n        self.x = 5",
        [5],
    ),
    "skipped": ("@pytest.mark.xfail\ndef test():\n    seen.append(1)", []),
    "unknown fixture": ("def test(database):\n    seen.append(1)", []),
}


@pytest.mark.parametrize("name", CASES)
def test_extract_snippets_by_file_matches_pytest_behaviour(name):
    code, expected = CASES[name]
    files = {"conftest": CONFTEST, "helpers": HELPERS, "test_it": f"import pytest\n{code}\n"}
    extractor = SnippetExtractor([PythonModule(f"tests/{name}.py", source) for name, source in files.items()])
    seen = []
    for snippet in (snippet for file in extractor.extract_snippets_by_file() for snippet in file):
        exec(snippet, {"seen": seen})
    assert seen == expected
