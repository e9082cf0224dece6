"""The editable components of a strategy. They are read from its schema, so a new field needs no change here."""

from collections.abc import Container, Iterator
from functools import cache
from itertools import chain, zip_longest
from typing import Any

from pydantic import JsonValue

from strategy_schema.edit import SetValue, StrategyChange, StrategyEdit
from strategy_schema.lesson import SCOPES
from strategy_schema.strategy import Strategy

LESSON_PREFIX = "lessons:"
Schema = dict[str, Any]
# Most of a search's edits go to the top of the list. Curation comes last in a rollout, so switching a part of it on
# reuses every paid stage, and alternates with the lessons there. It needs `pairs > 1`, to compare repairs.
CURATION_COMPONENTS = ("per_test_verdicts", "stated_examples", "corrected_results", "separating_inputs")


def list_editable_components(
    strategy: Strategy, pairs: int, tried: Container[str] = (), known: Container[Strategy | None] = ()
) -> list[str]:
    """Return the active components with a valid change whose result is not in `known`, the most promising first."""
    is_full = len(strategy.lessons) >= _get_schemas()["lessons"]["maxItems"]
    used_scopes = {lesson.scope for lesson in strategy.lessons}
    lessons = [LESSON_PREFIX + scope for scope in SCOPES if not is_full or scope in used_scopes]
    untried = [None if name in tried or getattr(strategy, name) else name for name in CURATION_COMPONENTS if pairs > 1]
    fields = [name for name in _get_schemas() if name != "lessons" and _can_change(strategy, name, known)]
    inactive = _find_inactive_components(strategy, pairs)
    names = dict.fromkeys(chain(*zip_longest(lessons, untried), fields))
    return [name for name in names if name and name not in inactive]


def is_text_component(component: str) -> bool:
    """Return whether a model writes the edit. The other components are numeric or categorical."""
    if component.startswith(LESSON_PREFIX):
        return True
    schema = _get_schemas()[component]
    return schema.get("type") == "string" and "enum" not in schema


def get_description(component: str) -> str:
    return Strategy.model_fields[component].description or component


def get_parameter_schemas(component: str) -> dict[str, Schema]:
    """Return the schemas of the component's parameters by name. A nested model has several."""
    schema = _get_schemas()[component]
    return dict(schema.get("properties", {component: schema}))


def get_choices(schema: Schema) -> list[Any]:
    """Return the values of a categorical parameter, or [] for a numeric one."""
    return [False, True] if schema.get("type") == "boolean" else list(schema.get("enum", ()))


def get_parameter_values(strategy: Strategy, component: str) -> dict[str, Any]:
    value = strategy.model_dump(mode="json", include={component})[component]
    return value if isinstance(value, dict) else {component: value}


def create_set_value(component: str, values: dict[str, JsonValue]) -> SetValue:
    return SetValue(component=component, value=values.get(component, values))


def iterate_neighbours(strategy: Strategy, component: str) -> Iterator[SetValue]:
    """Yield the valid changes that move one parameter to another choice, by one, or to a bound of its range."""
    current = get_parameter_values(strategy, component)
    for name, schema in get_parameter_schemas(component).items():
        values = get_choices(schema) or [current[name] + 1, current[name] - 1, schema["maximum"], schema["minimum"]]
        changes = (create_set_value(component, current | {name: value}) for value in values)
        yield from (change for change in changes if apply_change(strategy, change))


def apply_change(strategy: Strategy, change: StrategyChange) -> Strategy | None:
    """Return the changed strategy, or None if `change` violates a constraint or has no effect."""
    try:
        return StrategyEdit(parent=strategy, change=change).child
    except ValueError:
        return None


def _can_change(strategy: Strategy, component: str, known: Container[Strategy | None]) -> bool:
    children = (change.apply_to(strategy) for change in iterate_neighbours(strategy, component))
    return is_text_component(component) or any(child not in known for child in children)


def _find_inactive_components(strategy: Strategy, pairs: int) -> set[str]:
    """Return the components that control only a part of the engine that does not run."""
    has_feedback = strategy.corrective_feedback and strategy.rounds > 1
    conditions = {
        ("lessons:branch1", "role1", "cross_execution", "differential_steps"): pairs > 1,
        ("lessons:branch2", "role2"): pairs > 2,
        ("lessons:review", "review_steps"): strategy.semantic_review,
        ("lessons:feedback", "feedback_steps"): has_feedback,
        ("lessons:differential",): strategy.differential_steps > 0 and pairs > 1,
        ("rounds",): strategy.corrective_feedback,
        ("corrective_feedback",): strategy.rounds > 1,
        ("selection",): pairs > 1 and (strategy.cross_execution or strategy.mutants > 0),
        ("mutants",): strategy.selection == "rejection" or strategy.survivors > 0 or strategy.separating_inputs > 0,
        ("shares",): strategy.semantic_review or strategy.corrective_feedback,
    }
    return {name for names, is_active in conditions.items() if not is_active for name in names}


@cache
def _get_schemas() -> dict[str, Schema]:
    root = Strategy.model_json_schema()
    return {
        name: root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        for name, schema in root["properties"].items()
    }
