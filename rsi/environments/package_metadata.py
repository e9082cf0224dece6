"""Reads a project's name and version without running its build."""

import ast
import configparser
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from rsi.programs.python_modules import parse_module


def read_metadata_text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() and not file.is_symlink() else ""


def read_name_and_version(root: Path, pyproject: dict[str, Any]) -> tuple[str, str]:
    """Return the name and the version. Each is "" unless it is declared as a literal."""
    package_info = HeaderParser().parsestr(read_metadata_text(root / "PKG-INFO"))
    tables = [
        {key.lower(): str(value) for key, value in package_info.items()},
        pyproject.get("project", {}),
        pyproject.get("tool", {}).get("poetry", {}),
        _parse_setup_py(read_metadata_text(root / "setup.py")),
        _parse_setup_cfg_metadata(read_metadata_text(root / "setup.cfg")),
    ]
    name, version = (next((str(table[key]) for table in tables if table.get(key)), "") for key in ("name", "version"))
    return name, version


def _parse_setup_py(source: str) -> dict[str, str]:
    """Return the arguments of `setup` that are string literals, or variables that hold one."""
    try:
        tree = parse_module(source)
    except SyntaxError, ValueError, RecursionError:
        return {}
    assignments = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    arguments = {}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup":
            for keyword in call.keywords:
                value = assignments.get(ast.unparse(keyword.value), keyword.value)
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    arguments[keyword.arg or ""] = value.value
    return arguments


def _parse_setup_cfg_metadata(text: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(text)
        return {key: value for key, value in parser.items("metadata") if not value.startswith(("attr:", "file:"))}
    return {}
