"""Finds the environment variables of providers' API keys, and redacts keys from messages."""

import os
import re
from pathlib import Path

from rsi.models.model_catalog import get_key_variable, get_provider
from rsi.models.settings import ModelSettings

_AWS_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_ROLE_ARN", "AWS_ROLE_NAME"),
    *("AWS_PROFILE", "AWS_PROFILE_NAME", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_GOOGLE_VARIABLES = ("GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS", "VERTEXAI_PROJECT", "VERTEX_PROJECT")
# The common providers, and those whose variables do not follow from their name. Any one variable is enough.
_KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "groq": ("GROQ_API_KEY",),
    "mistral": ("MISTRAL_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "xai": ("XAI_API_KEY",),
    **dict.fromkeys(("bedrock", "sagemaker"), _AWS_VARIABLES),
    "bedrock_mantle": ("BEDROCK_MANTLE_API_KEY", *_AWS_VARIABLES),
    **dict.fromkeys(("vertex_ai", "anthropic_google_cloud"), _GOOGLE_VARIABLES),
    **dict.fromkeys(("cohere", "cohere_chat"), ("COHERE_API_KEY", "CO_API_KEY")),
    "friendliai": ("FRIENDLIAI_API_KEY", "FRIENDLI_TOKEN"),
    "huggingface": ("HF_TOKEN", "HUGGINGFACE_API_KEY"),
    "lambda_ai": ("LAMBDA_API_KEY",),
    "meta_llama": ("LLAMA_API_KEY",),
    "oci": ("OCI_KEY", "OCI_KEY_FILE"),
    "qwen_ai_platform": ("QWEN_AI_PLATFORM_API_KEY", "DASHSCOPE_API_KEY"),
    "qwencloud": ("QWENCLOUD_API_KEY", "DASHSCOPE_API_KEY"),
    "snowflake": ("SNOWFLAKE_JWT",),
    "volcengine": ("VOLCENGINE_API_KEY", "ARK_API_KEY"),
    "watsonx": ("WATSONX_API_KEY", "WATSONX_APIKEY", "WATSONX_TOKEN", "WATSONX_ZENAPIKEY", "WX_API_KEY"),
    # Local servers, and providers with an interactive login.
    **dict.fromkeys(("ollama", "lemonade", "chatgpt", "github_copilot", "microsoft_365_copilot"), ()),
}
# Files in the home directory that a cloud's SDK reads in place of this variable.
_CREDENTIAL_FILES = {
    "AWS_ACCESS_KEY_ID": (".aws/credentials", ".aws/config"),
    "GOOGLE_APPLICATION_CREDENTIALS": (".config/gcloud/application_default_credentials.json",),
    "DATABRICKS_API_KEY": (".databrickscfg",),
}


def find_missing_key(settings: ModelSettings) -> str | None:
    """Return the name of the unset variable that the provider requires, or None.

    LiteLLM's `validate_environment` is not used: it passes about half of the listed providers with no key.
    """
    provider = get_provider(settings.name)
    if not provider or is_keyless(settings) or (provider == "nvidia_nim" and settings.api_base):  # may be self-hosted
        return None
    variables = _get_key_variables(provider)
    files = (Path.home() / path for name in variables for path in _CREDENTIAL_FILES.get(name, ()))
    if not variables or any(os.environ.get(name, "").strip() for name in variables) or any(map(Path.exists, files)):
        return None
    return variables[0]


def _get_key_variables(provider: str) -> tuple[str, ...]:
    if provider in _KEY_VARIABLES:
        return _KEY_VARIABLES[provider]
    if not (variable := get_key_variable(provider)):
        return ()
    # LiteLLM accepts variants, such as TOGETHERAI_API_KEY and AZURE_AD_TOKEN.
    variant = re.compile(rf"{re.escape(provider.partition('_')[0].upper())}\w*(KEY|TOKEN|SECRET|CREDENTIALS)")
    return variable, *filter(variant.fullmatch, os.environ)


def find_malformed_key(settings: ModelSettings) -> str | None:
    """Return the variable whose key has a non-printable or non-ASCII character, such as a pasted zero-width space."""
    provider = get_provider(settings.name) or ""
    candidates = _get_key_variables(provider) or (f"{provider.upper()}_API_KEY",)
    variables = (name for name in candidates if name.endswith(("KEY", "TOKEN")))  # the others may hold paths
    return next((name for name in variables if not re.fullmatch(r"\s*[ -~]*\s*", os.environ.get(name, ""), re.A)), None)


def is_keyless(settings: ModelSettings) -> bool:
    """Return whether `settings` names an OpenAI-compatible server and OPENAI_API_KEY is unset."""
    is_compatible = get_provider(settings.name) == "openai" and settings.api_base is not None
    return is_compatible and not os.environ.get("OPENAI_API_KEY")


def redact_secrets(text: str) -> str:
    """Replace in `text` the value of each variable that is named like a secret. Providers echo keys in errors."""
    secrets = (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|PASSWORD", name.upper()))
    for secret in sorted((value.strip() for value in secrets), key=len, reverse=True):
        if len(secret) >= 6:
            text = text.replace(secret, "[key]")
    return text
