"""The exceptions that end a command early. None of them counts as a strategy's win or loss."""


class InputError(Exception):
    """Bad input or settings. The message names the file and the cause; commands exit with status 2."""


class Stopped(Exception):
    """The command stopped early and can be resumed; it exits with status 3."""


class InfrastructureError(Stopped):
    """A provider, sandbox or disk failed, and retrying did not help."""


class BudgetExceededError(Stopped):
    """The next call could exceed `budget.usd`."""


class EnvironmentSetupError(Exception):
    """One task's environment cannot be built or started, though the sandbox works. The task is dropped."""
