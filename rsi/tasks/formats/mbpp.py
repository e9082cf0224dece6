"""MBPP, in its full and its sanitized file."""

import ast
from collections.abc import KeysView

from pydantic import Field, field_validator

from rsi.programs.python_parsing import parse_or_empty
from rsi.tasks.formats.function_records import SOLUTION_FILE, FunctionRow, NonBlankText, TaskFileRow, Text
from rsi.tasks.task import UnsupportedTaskError


class MbppRow(TaskFileRow):
    text: Text = ""
    prompt: Text = ""  # the sanitized file's name for the text
    code: NonBlankText
    test_list: tuple[NonBlankText, ...] = Field(min_length=1)
    test_setup_code: Text = ""
    test_imports: tuple[Text, ...] = ()

    @field_validator("task_id")
    @classmethod
    def _add_source_prefix(cls, task_id: str) -> str:
        return f"Mbpp/{task_id}" if task_id.isdigit() else task_id

    def to_function_row(self) -> FunctionRow:
        """Convert the row, adding the signature to the statement, since MBPP gives it only through its tests."""
        statement = (self.text or self.prompt).strip()
        if not statement:
            raise UnsupportedTaskError("it has no text")
        tests = "\n".join([*self.test_imports, self.test_setup_code, *self.test_list]).lstrip("\n") + "\n"
        used = _list_names(parse_or_empty(tests))
        body = parse_or_empty(self.code).body
        entry = _find_entry_point(body, self.test_list[0])
        signature = f"def {entry.name}({ast.unparse(entry.args)}):"
        # The tests may build their input with the reference's classes, and depend on its imports.
        classes = [node for node in body if isinstance(node, ast.ClassDef) and node.name in used]
        imports = [ast.unparse(node) + "\n" for node in body if _get_imported_names(node) & used]
        return FunctionRow(
            task_id=self.task_id,
            instruction=f"{statement}\nImplement it in {SOLUTION_FILE} with this signature:\n\n{signature}\n",
            entry_point=entry.name,
            initial="\n\n\n".join([*map(ast.unparse, classes), f"{signature}\n    raise NotImplementedError\n"]),
            reference=self.code.rstrip() + "\n",
            verifier="".join(imports) + tests,
        )


def _find_entry_point(body: list[ast.stmt], test: str) -> ast.FunctionDef:
    """Return the outermost function of `body` that `test` references."""
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    for name in _list_names(parse_or_empty(test)):
        if name in functions:
            return functions[name]
    raise UnsupportedTaskError("its code does not parse, or defines no function that its first test calls")


def _list_names(tree: ast.AST) -> KeysView[str]:
    return dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)).keys()


def _get_imported_names(node: ast.stmt) -> set[str]:
    aliases = node.names if isinstance(node, ast.Import | ast.ImportFrom) else []
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
