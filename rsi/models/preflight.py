"""Checks of a model's settings that send no request."""

import os
from datetime import UTC, datetime

from rsi.core.errors import InputError
from rsi.models.api_keys import find_malformed_key, find_missing_key
from rsi.models.client import LiteLlmClient
from rsi.models.model_catalog import get_catalog_entry
from rsi.models.prices import require_prices
from rsi.models.settings import ModelSettings

ALLOW_DEPRECATED_VARIABLE = "RSI_ALLOW_DEPRECATED_MODELS"


def check_model(settings: ModelSettings, section: str = "model") -> None:
    """Raise InputError for whatever would stop the first call. Nothing is sent or spent."""
    check_deprecation(settings)
    check_configuration(settings, section)


def check_deprecation(settings: ModelSettings) -> None:
    """Raise InputError from the model's listed `deprecation_date` on, unless ALLOW_DEPRECATED_VARIABLE is 1."""
    deprecation_date = get_catalog_entry(settings.name).get("deprecation_date")
    today = datetime.now(UTC).date().isoformat()
    if deprecation_date and deprecation_date <= today and os.environ.get(ALLOW_DEPRECATED_VARIABLE) != "1":
        raise InputError(
            f"{settings.name} is past its deprecation date, {deprecation_date}, so its provider may stop serving it at "
            f"any time. Choose a current model, or set {ALLOW_DEPRECATED_VARIABLE}=1 in the environment"
        )


def check_configuration(settings: ModelSettings, section: str) -> None:
    """Raise InputError for a missing key, an unknown price or a setting that the model does not support."""
    if settings.inapplicable_settings:
        raise InputError(f"model.{settings.inapplicable_settings[0]} has no meaning for a {settings.kind} model")
    if settings.kind == "recorded" and not settings.recording:
        raise InputError("the recorded model needs model.recording=FILE")
    if settings.kind == "live":
        if variable := find_missing_key(settings):
            raise InputError(f"{settings.name} needs a key: set {variable} in the environment")
        if variable := find_malformed_key(settings):
            raise InputError(f"{variable} holds an invisible or non-ASCII character; copy the key again")
        require_prices(settings, section)
        LiteLlmClient(settings)  # last, because it imports LiteLLM, which takes seconds
