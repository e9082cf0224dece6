"""Renders templates/: the instruction and verifier of a mined task, and the miner's prompts."""

from pathlib import Path
from textwrap import dedent

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from rsi.mining.functions.task_candidate import TaskCandidate, TaskKind

TEMPLATE_DIR = Path(__file__).with_name("templates")
_jinja = Environment(loader=FileSystemLoader(TEMPLATE_DIR), undefined=StrictUndefined, trim_blocks=True)


def render_template(template: str, **values: object) -> str:
    return _jinja.get_template(f"{template}.jinja").render(values).strip()


def render_instruction(candidate: TaskCandidate, kind: TaskKind, path: str, module: str) -> str:
    function = candidate.function
    requirement = "" if function.docstring else candidate.docstring
    values = {"name": function.qualname, "head": dedent(function.signature_source), "requirement": requirement}
    return render_template("instruction", kind=kind, path=path, module=module, **values)
