"""Any number of small, distinct function tasks with panels."""

import random
import sys
from pathlib import Path

from tests.support.sample_tasks import write_records


def create_task_record(number):
    rng = random.Random(number)
    name = f"fare_{number}"
    base, rate, threshold, surcharge = (rng.randrange(2, 10_000) for _ in range(4))

    def format_program(body):
        return f"def {name}(distance):\n    {body}\n"

    def compute_fare(distance):
        return base + rate * distance + (surcharge if distance > threshold else 0)

    return {
        "task_id": f"{'bus' if number % 3 else 'taxi'}/{name}",
        "instruction": f"{name}(distance) is {base} plus {rate} a mile, and {surcharge} more beyond {threshold} miles.",
        "entry_point": name,
        "initial": format_program("raise NotImplementedError"),
        "reference": format_program(
            f"return {base} + {rate} * distance + ({surcharge} if distance > {threshold} else 0)"
        ),
        "verifier": "".join(
            f"assert {name}({miles}) == {compute_fare(miles)}\n"
            for miles in (0, 1, threshold, threshold + 1, 2 * threshold)
        ),
        "valid": [
            format_program(f"return sum([{base}, distance * {rate}, {surcharge} * (distance > {threshold})])"),
            format_program(f"return distance * {rate} + ({base} if distance <= {threshold} else {base + surcharge})"),
        ],
        "invalid": [
            format_program(f"return {base} + {rate} * distance"),
            format_program(f"return {base} + {rate} * distance + ({surcharge} if distance >= {threshold} else 0)"),
        ],
    }


def write_tasks(path, count, first=0):
    return write_records(path, *map(create_task_record, range(first, first + count)))


if __name__ == "__main__":
    write_tasks(Path(sys.argv[1]), int(sys.argv[2]))
