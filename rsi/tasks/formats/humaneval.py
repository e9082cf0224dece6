"""HumanEval, and the Python part of HumanEvalPack."""

import re

from rsi.tasks.formats.function_records import SOLUTION_FILE, FunctionRow, Name, NonBlankText, TaskFileRow


class HumanEvalRow(TaskFileRow):
    prompt: NonBlankText
    entry_point: Name
    canonical_solution: NonBlankText
    test: NonBlankText
    buggy_solution: NonBlankText | None = None

    @property
    def group(self) -> str | None:
        """HumanEvalPack's translations of one problem are not independent tasks."""
        return f"HumanEval/{self.task_id.rpartition('/')[2]}" if self.buggy_solution else None

    def to_function_row(self) -> FunctionRow:
        calls_check = re.search(r"(?m)^check\(", self.test)
        indent = re.findall(r"(?m)^([ \t]*)\S", self.canonical_solution)[0]
        summary = f"Implement `{self.entry_point}` in {SOLUTION_FILE} as its docstring describes."
        return FunctionRow(
            task_id=self.task_id,
            instruction=f"{summary}\n\n{self.prompt}",
            entry_point=self.entry_point,
            initial=f"{self.prompt}{indent}raise NotImplementedError\n",
            reference=self.prompt + self.canonical_solution,
            verifier=self.test if calls_check else f"{self.test}\n\ncheck({self.entry_point})\n",
            invalid=(self.prompt + self.buggy_solution,) if self.buggy_solution else (),
            group=self.group,
        )
