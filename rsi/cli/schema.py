import json

from rsi.cli.parameters import JsonTerminal
from strategy_schema.strategy import Strategy


def run_command(terminal: JsonTerminal) -> None:
    schema = Strategy.model_json_schema()
    terminal.print_result(schema, "" if terminal.as_json else json.dumps(schema, indent=2))
