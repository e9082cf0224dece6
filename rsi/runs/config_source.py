"""The Hydra config source for a user's own experiment file and the files that its `defaults` list includes."""

import re
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text
from rsi.core.yaml_limits import check_yaml_limits

MAX_CONFIG_BYTES = 1_000_000
HEADER_LINE = re.compile(r"(?m)^(?:---)?[ \t]*(#[ \t]*@package\b.*)")


class UserConfigSource(FileConfigSource):
    """Hydra's own source misses a `@package` header after `---`, a comment or a byte-order mark, and has no limits."""

    @staticmethod
    def scheme() -> str:
        return "rsi-user"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = read_bounded_text(path, MAX_CONFIG_BYTES)
        try:
            check_yaml_limits(text)
            header = self._get_header_dict("\n".join(HEADER_LINE.findall(text)[:1]))
            if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode | None):
                raise ValueError("expected a mapping of settings, such as `seed: 1`")
            config = OmegaConf.create(text)
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())[:400]}") from error
        return ConfigResult(config=config, path=self.full_path(), provider=self.provider, header=header)
