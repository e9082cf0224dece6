"""The tools that agents call, each defined by a model of its arguments."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import ToolDefinition


class ToolArguments(BaseModel):
    """A model reads these two attributes and the fields, but no class name or docstring."""

    tool_name: ClassVar[str]
    tool_description: ClassVar[str]


class ReadFile(ToolArguments):
    tool_name = "read_file"
    tool_description = "Show a text file, from line `start` on."

    path: str
    start: int = Field(1, ge=1)


class WriteFile(ToolArguments):
    tool_name = "write_file"
    tool_description = "Create a file or replace the whole of it. The path is relative to the working directory."

    path: str
    content: str


class EditFile(ToolArguments):
    tool_name = "edit_file"
    tool_description = "Replace the one place where `old` stands in a file with `new`."

    path: str
    old: str = Field(min_length=1)
    new: str


class RunCommand(ToolArguments):
    tool_name = "run"
    tool_description = (
        "Run a bash command in the working directory, offline. Only its changes to text files there outlast it."
    )

    command: str


class RunTests(ToolArguments):
    tool_name = "run_tests"
    tool_description = "Run the suite on the initial program and on your repair."


class Submit(ToolArguments):
    tool_name = "submit"
    tool_description = (
        "Do what run_tests does, and finish if the suite fails on the initial program and passes on your repair."
    )


class Finding(FrozenModel):
    kind: Literal["setup", "unsupported_assertion", "missing_behaviour", "suggestion"]
    quote: str = Field(description="Exact text: from the task for missing_behaviour, otherwise from the suite")
    reason: str = Field(description="What is wrong, and how to correct it")
    test: str = Field("", description="The name of the test function at fault, if there is one")
    allowed: str = Field("", description="For unsupported_assertion: a correct behaviour that the check rejects")


class SubmitReview(ToolArguments):
    tool_name = "submit_review"
    tool_description = "Finish the review."

    findings: list[Finding] = Field(max_length=20)


class Toolbox:
    def __init__(self, *tool_types: type[ToolArguments]) -> None:
        """The last of `tool_types` is the tool that finishes the stage."""
        self.tool_types = {tool.tool_name: tool for tool in tool_types}
        self.tools = tuple(map(_build_tool_definition, tool_types))
        self.finish_tool = self.tools[-1].name


def _build_tool_definition(tool: type[ToolArguments]) -> ToolDefinition:
    schema = tool.model_json_schema()
    definitions = schema.pop("$defs", {})
    for model_schema in (schema, *definitions.values()):
        model_schema.pop("description", None)  # the class's docstring
    parameters = _simplify_schema(schema, definitions)
    return ToolDefinition(name=tool.tool_name, description=tool.tool_description, parameters=parameters)


def _simplify_schema(schema: Any, definitions: dict[str, Any]) -> Any:
    """Remove titles, which cost tokens, and inline references, which some local servers do not resolve."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _simplify_schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _simplify_schema(value, definitions) for key, value in schema.items() if key != "title"}


AUTHOR_TOOLS = Toolbox(ReadFile, WriteFile, EditFile, RunCommand, RunTests, Submit)
REVIEWER_TOOLS = Toolbox(ReadFile, RunCommand, SubmitReview)
