"""Small whole searches."""

from tests.support.generated_tasks import write_tasks

# One pair and no peers: a fifth of the verdicts of the paper's strategy, which is plenty to test what is around it.
LEAN = "cross_execution: false\nsemantic_review: false\ncorrective_feedback: false\ndifferential_steps: 0\n"
SMALL = [
    "splits={proposal:24,development:8,validation:12}",
    "search.challengers=3",
    "search.failures=3",
    "terms.pairs=1",
    "sandbox=bubblewrap",
    "mlflow.enabled=false",
]


def create_search_overrides(directory, tasks=48):
    """Write a search's inputs to `directory` and return its overrides."""
    (directory / "lean.yaml").write_text(LEAN)
    return [f"tasks={write_tasks(directory / 'tasks.jsonl', tasks)}", f"initial={directory / 'lean.yaml'}", *SMALL]
