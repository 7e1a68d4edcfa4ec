"""The one validator of settings and model files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from bidsbayes.inputs.errors import InputError, UsageError, raise_together, suggest
from bidsbayes.inputs.tables import column_key

# A list of one may be written without its brackets.
type Several[Item] = Annotated[
    tuple[Item, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class Description(BaseModel):
    """Settings that cannot change, and that refuse unknown keys. Letter case and underscores do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, content: Any) -> Any:
        if not isinstance(content, dict) or content.keys() <= cls.model_fields.keys():
            return content
        fields = {column_key(name): name for name in cls.model_fields}
        spelt = {fields.get(column_key(str(key)), key): value for key, value in content.items()}
        if len(spelt) < len(content):
            raise ValueError("one key is given twice, in two spellings. Remove one.")
        return spelt

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Build from a user's options, where ``None`` asks for the default. Faults raise ``UsageError``."""
        try:
            return cls(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            raise UsageError(next(cls._faults(error, hyphens=True))) from None

    @classmethod
    def from_file(cls, content: Mapping[str, Any], path: Path | str) -> Self:
        """Build from a file's content. One error lists every fault, by its place in the file."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise_together([InputError(f"{path}: {fault}") for fault in cls._faults(error, hyphens=False)])
            raise

    @classmethod
    def _faults(cls, error: ValidationError, hyphens: bool) -> Iterator[str]:
        faults = error.errors()
        for fault in faults:
            if fault["type"] == "too_short" and len(faults) > 1:
                continue
            *parents, last = fault["loc"] or ("",)
            place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
            place = place.replace("_", "-") if hyphens else place
            if fault["type"] == "extra_forbidden":
                yield f"'{place}' is unknown, or is not implemented. {suggest(str(last), _keys_at(cls, parents))}"
            elif fault["type"] == "missing":
                yield f"'{place}' is missing. Add it."
            elif fault["type"] == "value_error":
                yield f"{f'in {place}, ' if place else ''}{fault['msg'].removeprefix('Value error, ')}"
            else:
                yield f"{place} cannot be {str(fault['input'])[:80]}. {fault['msg']}."


def _keys_at(kind: Any, place: list[Any]) -> list[str]:
    """The keys that the innermost description on the way to a place allows."""
    for part in place:
        if field := kind.model_fields.get(part):
            pending = [field.annotation]
            while pending and not (isinstance(pending[0], type) and issubclass(pending[0], BaseModel)):
                pending = [*pending[1:], *get_args(pending[0])]
            kind = pending[0] if pending else kind
    return list(kind.model_fields)
