"""Opens the model that the settings select."""

from collections.abc import Sequence

from rsi.models.budget import Budget
from rsi.models.live_model import LiveModel
from rsi.models.preflight import check_model
from rsi.models.prices import require_prices
from rsi.models.protocol import Model
from rsi.models.settings import ModelSettings
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.task import Task


def open_model(
    settings: ModelSettings,
    budget: Budget,
    *,
    tasks: Sequence[Task] = (),
    sandbox: Sandbox | None = None,
    seed: int = 0,
) -> Model:
    """Return the model. Only simulated and recorded models use `tasks`, `sandbox` and `seed`."""
    check_model(settings)
    if settings.kind == "live":
        return LiveModel(settings, require_prices(settings), budget)
    if settings.recording:
        from rsi.simulation.recorded_model import RecordedModel

        return RecordedModel(settings.recording, tasks, seed)
    from rsi.simulation.simulated_model import SimulatedModel

    return SimulatedModel(tasks, sandbox, require_prices(settings), budget, seed=seed, effect=settings.effect)
