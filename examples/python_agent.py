"""A Python agent with the whole run: splits, ledger, resume, spending cap, proposer and gate.

python examples/python_agent.py tasks=my-tasks model=haiku budget.usd=20 run_dir=runs/mine
"""

import re
import sys

from rsi import api


class SingleCallAgent(api.PythonAgent):
    version = "1"  # change it when you change `write_tests`
    expected_tokens = 10_000

    def write_tests(self, instructions, view, model, sandbox):
        sources = "\n".join(f"# {path}\n{text}" for path, text in view.files.items())
        reply = model.complete(
            [
                {"role": "system", "content": f"Reply with one pytest file in a code block.\n\n{instructions}"},
                {"role": "user", "content": f"Write tests for this change:\n{view.instruction}\n\n{sources}"},
            ]
        )
        block = re.search(r"```\w*\n(.*?)```", reply.text, re.DOTALL)
        return {"test_change.py": block[1]} if block else {}


if __name__ == "__main__":
    summary = api.run_search(api.compose(api.Settings, sys.argv[1:]), agent=SingleCallAgent())
    print("released:", summary.released, "spend:", summary.spend)
    print(api.load_strategy(summary.run_dir / "frozen.json").render_text())
