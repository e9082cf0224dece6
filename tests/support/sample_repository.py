"""A small repository to mine, with each kind of function and test that the miner must handle."""

import textwrap

from rsi.sandbox.directories import write_files

PRICES = '''
from __future__ import annotations

import datetime
from typing import TYPE_CHECKING

from .units import CENTS

if TYPE_CHECKING:
    from shop.basket import Basket


def discounted(price, percent):
    """The price in cents after a discount, rounded down. The percentage must not be negative.

    >>> discounted(3, 10)
    270
    >>> discounted(8, 75)
    400
    """
    if percent > 50:
        percent = 50
    return price * CENTS * (100 - percent) // 100


def clamp(x: int, low: int, high: int) -> int:
    """The number between low and high that is nearest to x.

    >>> clamp(2, 3, 8)
    3
    >>> clamp(9, 3, 8)
    8
    """
    if x < low:
        return low
    return min(x, high)


def heavy(basket: Basket, weigh):
    """Yield the names that weigh more than three, by the given function."""
    for name in basket.items:
        if weigh(name) > 3:
            yield name


def days_left(year: int) -> int:
    """Days until the year begins."""
    start = datetime.date(year, 1, 1)
    left = start - datetime.date.today()
    return left.days + 1


def tags(text):
    """The distinct words.

    >>> sorted(tags("red green blue pink grey cyan"))
    ['blue', 'cyan', 'green', 'grey', 'pink', 'red']
    """
    words = text.split()
    distinct = set(words)
    return list(distinct)


def steps(n):
    if n <= 1:
        return 0
    if n % 2:
        return 1 + steps(3 * n + 1)
    return 1 + steps(n // 2)
'''
BASKET = '''
class Basket:
    def __init__(self):
        self.items = {}

    def add(self, name, count=1):
        """Add to the count of a name, and return the new count. Raises ValueError unless the count is positive."""
        if count < 1:
            raise ValueError("the count is too low")
        self.items[name] = self.items.get(name, 0) + count
        return self.items[name]
'''
CONFTEST = """
import pytest
from shop.basket import Basket

@pytest.fixture
def basket():
    made = Basket()
    made.add("pear", 2)
    yield made
"""
TESTS = """
import pytest
from shop.prices import heavy, tags

@pytest.mark.parametrize(("name", "count", "total"), [("pear", 3, 5), ("fig", 1, 1)])
def test_add(basket, name, count, total):
    assert basket.add(name, count) == total

def test_nothing(basket):
    with pytest.raises(ValueError):
        basket.add("fig", 0)

def test_heavy(basket):
    basket.add("fig")
    assert list(heavy(basket, lambda name: len(name))) == ["pear"]
    assert list(heavy(basket, lambda name: 8 - len(name))) == ["pear", "fig"]

def test_tags():
    assert len(tags("one two three four five six one")) == 6
"""
BODY = '''
def double(x: int) -> int:
    """Twice the number."""
    once = x + {0}
    twice = once * 2
    return twice - 2 * {0}
'''
FILES = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1.0"\n',
    "src/shop/__init__.py": "",
    "src/shop/units.py": "CENTS = 100\n",
    "src/shop/prices.py": PRICES,
    "src/shop/basket.py": BASKET,
    "src/shop/old.py": "print 'hello'\n",
    "src/shop/missing.py": "import no_such_module_anywhere\n" + BODY.format(1),
    "src/shop/prices.py.orig": PRICES,
    "src/shop/__pycache__/prices.cpython-311.pyc": PRICES,
    "build/lib/shop/prices.py": PRICES,
    "tests/conftest.py": CONFTEST,
    "tests/test_shop.py": TESTS,
}


def write_sample_repository(directory, **extra_files):
    write_files(directory, {path: textwrap.dedent(text).lstrip("\n") for path, text in (FILES | extra_files).items()})
    return directory
