"""The scripted task as a function record, and a recording for it."""

from rsi.tasks.formats.function_records import FunctionRow, build_function_task
from tests.support.scripted_model import ABOVE, BELOW, CLAMP, CORRECT, NO_LOWER_BOUND

ROW = FunctionRow(
    task_id="demo/clamp",
    instruction=CLAMP.instruction,
    entry_point="clamp",
    initial=CLAMP.files["solution.py"],
    reference=CORRECT[0],
    verifier=f"assert {ABOVE}",
)
TASK = build_function_task(ROW, CLAMP.environment)
RECORD = {
    "task_id": "demo/clamp",
    "solutions": [NO_LOWER_BOUND, *CORRECT[:2], "def clamp(:"],
    "asserts": [f"assert {ABOVE}", f"assert {BELOW}", "assert clamp(1, 0, 2) == 7", "assert clamp("],
}
