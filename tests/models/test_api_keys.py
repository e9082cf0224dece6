import os

import pytest

from rsi.models.api_keys import find_malformed_key, find_missing_key
from rsi.models.settings import ModelSettings

BEDROCK = ModelSettings(name="bedrock/us.anthropic.claude-opus-4-6-v1")


@pytest.fixture(autouse=True)
def empty_environment(tmp_path, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("provider", "expected", "alternative"),
    [
        ("together_ai", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY"),
        ("azure", "AZURE_API_KEY", "AZURE_AD_TOKEN"),
        ("cohere_chat", "COHERE_API_KEY", "CO_API_KEY"),
        ("scaleway", "SCW_SECRET_KEY", "SCW_SECRET_KEY"),
        ("sambanova", "SAMBANOVA_API_KEY", "SAMBANOVA_API_KEY"),
        ("bedrock", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex_ai", "GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_PROJECT"),
    ],
)
def test_find_missing_key_names_the_variable_until_any_accepted_one_is_set(
    provider, expected, alternative, monkeypatch
):
    settings = ModelSettings(name=f"{provider}/any-model")
    monkeypatch.setenv(alternative, " ")
    assert find_missing_key(settings) == expected
    monkeypatch.setenv(alternative, "value")
    assert find_missing_key(settings) is None


def test_find_missing_key_accepts_a_credentials_file(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").touch()
    assert find_missing_key(BEDROCK) is None


@pytest.mark.parametrize("provider", ["ollama_chat", "hosted_vllm", "lm_studio", "lemonade", "nvidia_nim", "openai"])
def test_find_missing_key_requires_none_for_a_local_server(provider):
    assert find_missing_key(ModelSettings(name=f"{provider}/any-model", api_base="http://127.0.0.1:1")) is None


def test_find_malformed_key_checks_keys_but_not_paths(monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", "/home/zoë/config")
    assert find_malformed_key(BEDROCK) is None
    monkeypatch.setenv("TOGETHERAI_API_KEY", "abc\u200b")
    assert find_malformed_key(ModelSettings(name="together_ai/any-model")) == "TOGETHERAI_API_KEY"
