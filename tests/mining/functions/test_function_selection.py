import pytest

from rsi.mining.functions.function_selection import find_functions, get_skip_reason
from rsi.mining.settings import MineSettings
from rsi.programs.python_modules import PythonModule

SOURCE = '''
from os import remove as drop
from typing import overload

@overload
def pure(open: int): ...
def pure(open):
    """Doc."""
    # the secret
    return open()

def deletes(path):
    """Doc."""
    [drop(name) for name in path]

def counts():
    """Doc."""
    global total
    def inner():
        return 1
    total = inner()

class Box:
    @property
    def size(self):
        """Doc."""
        return 1
    @size.setter
    def size(self, value):
        """Doc."""
        pass
'''
FUNCTIONS = {function.qualname: function for function in find_functions(PythonModule("kit/m.py", SOURCE))}


@pytest.mark.parametrize(
    ("settings", "selected"),
    [
        ({}, "pure deletes counts Box.size"),
        ({"side_effects": False}, "pure Box.size"),
        ({"require_return": True}, "pure Box.size"),
        ({"methods": False}, "pure deletes counts"),
        ({"exclude_decorators": ["prop*"]}, "pure deletes counts"),
        ({"names": ["kit.m.Box.*", "pure"]}, "pure Box.size"),
        ({"exclude_names": ["*s"]}, "pure Box.size"),
        ({"min_lines": 2}, "counts"),
        ({"max_lines": 1}, "pure deletes Box.size"),
    ],
)
def test_get_skip_reason_applies_each_setting(settings, selected):
    settings = MineSettings(**{"min_lines": 1} | settings)
    assert [name for name, function in FUNCTIONS.items() if not get_skip_reason(function, settings)] == selected.split()


def test_stub_removes_comment_above_first_statement():
    assert FUNCTIONS["pure"].stub == 'def pure(open):\n    """Doc."""\n    raise NotImplementedError'
