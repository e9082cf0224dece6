import base64
from pathlib import Path

import pytest

from rsi.environments.secret_scan import detect_secret
from tests.support.credentials import GITHUB_TOKEN, make_private_key, make_token

SECRETS = {
    "private key": make_private_key(),
    "github": f"connect({GITHUB_TOKEN!r})",
    "anthropic": f"connect('sk-ant-api03-{make_token(93)}AA')",
    "base64": base64.b64encode(f"login: {GITHUB_TOKEN}\n".encode()).decode(),
    "html": f"<html><body><p>{GITHUB_TOKEN}</p></body></html>",
    "url": f"URL = 'postgres://app:{make_token(8)}@db.internal:5432/app'",
    "assignment": f"SECRET_KEY = {make_token(50)!r}",
    "annotated": f"api_key: str = {make_token(32)!r}",
    "json": f'{{"token": "{make_token(32)}"}}',
    "yaml": f"production:\n  password: {make_token(20)}  # rotated\n",
    "shell": f"export DEPLOY_TOKEN={make_token(32)}\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("secret_type", SECRETS)
def test_detect_secret_finds_each_type_under_any_name(tmp_path, secret_type, encoding):
    (file := tmp_path / "logo.svg").write_text(SECRETS[secret_type], encoding, newline="\r\n")
    assert "holds a secret" in detect_secret(file)


def test_detect_secret_reports_the_line_and_not_the_value(tmp_path):
    (file := tmp_path / "settings.py").write_text(f"import os\n\nconnect({GITHUB_TOKEN!r})\n")
    assert detect_secret(file) == "line 3 holds a secret (betterleaks.github-pat)"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "password = os.environ['DATABASE_PASSWORD_2']",
        "api_key = settings.provider_api_key_v2",
        "create_engine('postgresql://scott:tiger@db.internal/test')",
        "curl -H 'Authorization: Bearer your_api_key_here' localhost",
        f"SHA256 = {make_token(64, '0123456789abcdef')!r}",
        f"connect({GITHUB_TOKEN!r})  # kingfisher:ignore",
    ],
    ids=range(7),
)
def test_detect_secret_accepts_references_placeholders_and_marked_lines(tmp_path, text):
    (file := tmp_path / "module.py").write_text(text)
    assert detect_secret(file) is None


@pytest.mark.parametrize("package", ["docker", "jinja2", "pip", "rich", "_pytest"])
def test_detect_secret_finds_nothing_in_real_packages(package):
    files = list(Path(__import__(package).__file__).parent.rglob("*.py"))
    assert files
    assert {file: reason for file in files if (reason := detect_secret(file))} == {}
