"""The base class of immutable records, and their content digests."""

import hashlib
import json
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo

from rsi.core.digest_fields import VERSION_1_FIELDS


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @property
    def digest(self) -> str:
        return compute_digest(self)


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of `parts` (JSON values and records), independent of key order."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=dump_content)
    return hashlib.sha256(text.encode()).hexdigest()


def dump_content(record: object) -> dict[str, Any]:
    """Return the JSON form of `record` that its digest covers.

    A field that equals its default is omitted at every depth, unless `VERSION_1_FIELDS` lists it. Adding a field
    therefore changes no digest. Its default must preserve the earlier behaviour, and must never change.
    """
    if not isinstance(record, BaseModel):
        raise TypeError(f"{type(record).__name__} has no stable digest")
    dumped = record.model_dump(mode="json")
    _remove_defaults(record, dumped)
    return dumped


def _remove_defaults(value: object, dumped: Any) -> None:
    """Remove the omitted fields from `dumped`, the JSON form of `value`, in place."""
    match value, dumped:
        case _, str() | int() | float() | None:
            pass
        case BaseModel() as record, dict():
            omittable, values = _get_omittable_fields(type(record)), dict(record)
            for name, field_value in values.items():
                field = omittable.get(name)
                if field and field_value == field.get_default(call_default_factory=True, validated_data=values):
                    dumped.pop(name, None)
                else:
                    _remove_defaults(field_value, dumped.get(name))
        case dict() as mapping, dict():
            _remove_defaults(list(mapping.values()), list(dumped.values()))
        case list() | tuple() as items, list():
            for item, dumped_item in zip(items, dumped, strict=True):
                _remove_defaults(item, dumped_item)


@cache
def _get_omittable_fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the fields of `model` that have a default and are not listed in `VERSION_1_FIELDS`."""
    fields = model.model_fields
    retained = max((names for names in VERSION_1_FIELDS if names <= fields.keys()), key=len, default=frozenset())
    return {name: field for name, field in fields.items() if not field.is_required() and name not in retained}
