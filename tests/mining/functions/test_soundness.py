"""Tests that mining asserts no unspecified behaviour, and writes no verifier that a trivial program passes."""

import json
from pathlib import Path

import pytest

from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.sandbox.directories import write_files
from rsi.tasks.load import load_tasks
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import Program

SOURCE = '''
import asyncio

def pairs(text: str) -> dict:
    """Turn 'a=1;b=2' into {'a': '1', 'b': '2'}, and 'c=3' into {'c': '3'}."""
    found = {}
    for part in text.split(";"):
        key, _, value = part.partition("=")
        found[key] = value
    return found

def year(text: str) -> str:
    """Cut 'YYYY-MM-DD' down to 'YYYY'."""
    start = text[:4]
    kept = start.strip()
    return kept

def host(text: str) -> str:
    """What follows the user."""
    parts = text.split("@")
    last = parts[-1]
    return last.upper()

def shout(word: str) -> str:
    """The word in capitals, twice."""
    loud = word.upper()
    twice = loud * 2
    return twice

def rgb(colour):
    """Convert '#rrggbb' to three numbers.

    >>> rgb('#ff8000')
    (255, 128, 0)
    """
    colour = colour.lstrip("#")
    red, green, blue = colour[0:2], colour[2:4], colour[4:6]
    return int(red, 16), int(green, 16), int(blue, 16)

def mode(items):
    """The commonest item. If several tie, any of them may be returned."""
    best = items[0]
    for item in items:
        if items.count(item) > items.count(best):
            best = item
    return best

def capped(count: int) -> int:
    """The count, but no more than a million."""
    if count > 10**6:
        return 10**6
    return count

def is_huge(count: int) -> bool:
    """Whether the count has ten figures."""
    figures = len(str(abs(count)))
    huge = figures >= 10
    return huge

async def squares(items):
    """The sum of the squares."""
    await asyncio.sleep(0)
    each = [item * item for item in items]
    return sum(each)

def doubled(make):
    """Yield twice each item that is made."""
    for item in make():
        twice = item * 2
        yield twice

def defaults():
    """A width of 3 and a height of 4.

    >>> defaults()
    {'width': 3, 'height': 4}
    """
    sizes = {"width": 3}
    sizes["height"] = sizes["width"] + 1
    return sizes
'''
TESTS = """
import asyncio
from traps import doubled, mode, squares

def test_mode():
    assert mode([1, 2, 2]) == 2
    assert mode([3, 3, 1, 4]) == 3
    assert mode([5, 6]) in (5, 6)

def test_squares():
    assert asyncio.run(squares(item for item in (1, 2))) == 5

def test_doubled():
    assert list(doubled(lambda: [1, 2])) == [2, 4]
"""
NO_INPUT, TRIVIAL = "no test, example or annotation gives it an input", "a constant or an argument passes the verifier"


@pytest.fixture(scope="module")
def mined(tmp_path_factory, sandbox):
    root = tmp_path_factory.mktemp("traps")
    write_files(root / "traps", {"traps.py": SOURCE, "test_traps.py": TESTS})
    report = mine_functions(root / "traps", root / "out", sandbox, MineSettings())
    return Path(report.logs), {task.view.entry_point: task for task in load_tasks(root / "out").tasks}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, NO_INPUT) for name in ("year", "host")),
        *((name, TRIVIAL) for name in ("capped", "is_huge", "squares", "doubled")),
        *((name, None) for name in ("shout", "defaults")),
    ],
)
def test_mine_functions_records_expected_skip_reason(mined, name, reason):
    assert json.loads((mined[0] / f"traps.{name}.json").read_text())["skipped"] == reason


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [
        ("pairs", "dict(part.split('=') for part in it.split(';'))"),
        ("rgb", "tuple(bytes.fromhex(__import__('re').fullmatch('#([0-9a-f]{6})', it)[1]))"),
        ("mode", "max(reversed(it), key=it.count)"),
    ],
)
def test_mined_verifier_passes_correct_rewrite(mined, sandbox, name, rewrite):
    program = Program(changes={"traps.py": f"{SOURCE}\n{name} = lambda it: {rewrite}\n"})
    assert run_verifier(sandbox, mined[1][name], program).passed
