"""Computes the coordinates of a chart's lines and ticks. The report's template draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]


@dataclass(frozen=True)
class ChartAxis:
    """Maps data values to pixels, over a range that begins and ends on a round number."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, end: float, min_step: float) -> ChartAxis:
        """Build an axis from coordinate `start` to `end` with round ticks that span `values`."""
        low, high = min(values), max(values)
        raw_step = max((high - low) / 5, min_step)
        magnitude = 10 ** math.floor(math.log10(raw_step))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([round(step * number, 9) for number in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + fraction * (self.end - self.start), 1)


@dataclass(frozen=True)
class LineChart:
    lines: dict[str, list[Point]]
    x: ChartAxis
    y: ChartAxis

    @classmethod
    def from_lines(cls, lines: dict[str, list[Point]], width: int, min_x_step: float) -> LineChart:
        """Return a chart whose axes include zero, so that a small difference looks small."""
        xs, ys = zip((0, 0), *(point for line in lines.values() for point in line), strict=True)
        return cls(lines, ChartAxis.from_values(xs, 50, width - 25, min_x_step), ChartAxis.from_values(ys, 190, 12, 1))
