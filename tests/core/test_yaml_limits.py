import pytest
import yaml

from rsi.core.yaml_limits import load_yaml
from tests.support.yaml_aliases import UNBOUNDED_DOCUMENTS


@pytest.mark.parametrize("document_name", UNBOUNDED_DOCUMENTS)
def test_load_yaml_refuses_unbounded_expansion(document_name):
    with pytest.raises(yaml.YAMLError, match=r"line \d+: past the limit"):
        load_yaml(UNBOUNDED_DOCUMENTS[document_name])


def test_load_yaml_reads_many_ordinary_aliases():
    text = "---\nbase: &base {image: x, ports: [1, 2]}\n" + "".join(f"s{i}: {{<<: *base}}\n" for i in range(100))
    assert load_yaml(text) == yaml.safe_load(text)
