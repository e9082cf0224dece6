"""Detects strings that have a format. Generated text would violate it, and record unspecified behaviour."""

import ast
import re
from collections.abc import Iterator
from typing import Any

QUOTED = r"""(?<!\w)(?:'[^']+'|"[^"]+")(?!\w)"""
# Text that stands for a format, and is no instance of it.
PLACEHOLDER = re.compile(r"(?i)yy|mm\W?dd|hh\W?mm|rrgg|xxx|nnn|<\w+>|\w\.\.\.")
FORMAT_WORDS = re.compile(
    r"(?i)\b(format(ted)?|form|pars(e|es|ed|ing)|syntax|notation|hex\w*|base\d+|iso|rfc|json|csv|xml|ur[il]s?|e-?mails?"
    r"|address(es)?|dates?|timestamps?|versions?|regex\w*|numerals?|digits?|uuid|\w+-(separated|delimited|letter))\b"
)
# Calls that look for structure in a text, unless they are given nothing to look for.
PARSING_CALLS = re.compile(
    r"(.*\.)?(r?split|r?partition|r?find|r?index|count|(starts|ends)with|remove(pre|suf)fix|[lr]?strip"
    r"|(full)?match|search|find(all|iter)|loads|strptime|from\w+|\w*parse\w*|\w*decode|int|float|Decimal|Fraction)"
)


def documents_format(prose: str) -> bool:
    examples = (quoted for quoted in re.findall(QUOTED, prose) if re.search(r"[^\w\s]|\d", quoted[1:-1]))
    return bool(FORMAT_WORDS.search(prose) or PLACEHOLDER.search(prose) or any(examples))


def parses_text(body: list[ast.stmt]) -> bool:
    calls = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(call.args and PARSING_CALLS.fullmatch(ast.unparse(call.func)) for call in calls)


def filter_format_preserving_values(value: Any, variations: list[Any]) -> list[Any]:
    """Return the `variations` of `value` that contain no new string, or strings that nearly any format allows."""
    if isinstance(value, str):
        return _lower_last_digit(value)
    return [other for other in variations if set(_iterate_strings(other)) <= set(_iterate_strings(value))]


def _lower_last_digit(text: str) -> list[str]:
    """Return `text` with its last digit above 1 lowered to each smaller nonzero digit, which keeps a date valid."""
    match = re.fullmatch(r"(?s)(.*)([2-9])(.*)", text)
    return [f"{match[1]}{digit}{match[3]}" for digit in range(1, int(match[2]))] if match else []


def _iterate_strings(value: Any) -> Iterator[str | bytes]:
    if isinstance(value, str | bytes):
        yield value
    elif isinstance(value, list | tuple | set | frozenset | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
