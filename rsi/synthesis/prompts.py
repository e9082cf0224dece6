"""The engine's prompts, which are the files in templates/."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, nodes

from rsi.core.frozen_model import compute_digest
from rsi.synthesis.tools import AUTHOR_TOOLS, REVIEWER_TOOLS

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_jinja = Environment(
    loader=FileSystemLoader(TEMPLATE_DIRECTORY),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)


def render_template(template: str, **values: object) -> str:
    return _jinja.get_template(f"{template}.jinja").render(values).strip()


@cache
def compute_prompts_digest() -> str:
    """Return a digest of everything that a model reads besides the task and the strategy."""
    return compute_digest(read_template_texts(TEMPLATE_DIRECTORY), AUTHOR_TOOLS.tools, REVIEWER_TOOLS.tools)


def read_template_texts(directory: Path) -> list[list[str]]:
    """Return the literal output of each template in `directory`, without file names, variables or comments."""
    return sorted(_extract_literals(path.read_text(encoding="utf-8")) for path in directory.glob("*.jinja"))


def _extract_literals(source: str) -> list[str]:
    """Return the static text and constants that the Jinja template `source` outputs."""
    return [
        str(node.data if isinstance(node, nodes.TemplateData) else node.value)
        for output in _jinja.parse(source).find_all(nodes.Output)
        for node in output.find_all((nodes.TemplateData, nodes.Const))
        if isinstance(node, nodes.TemplateData | nodes.Const)
    ]
