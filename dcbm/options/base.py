"""What an option is made of, and how a function comes to take a model's options as keywords."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, InstanceOf, ValidationError

from dcbm.errors import DCBMError, unknown_name

T = TypeVar("T")


def _native(given: Any) -> Any:
    """One of numpy's scalars, such as an id from a DataFrame, as Python's own."""
    return given.item() if getattr(given, "shape", None) == () else given


def _listed(given: Any) -> Any:
    """A set, an array and a DataFrame's columns all do for a list."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    return [_native(item) for item in given] if is_several else given


Several = Annotated[Sequence[T], BeforeValidator(_listed)]
PathLike = str | InstanceOf[os.PathLike[str]]
Names = str | Several[str]


@dataclass(frozen=True)
class Flag:
    """An option's help, and its form on the command line. An option without one is only a Python keyword."""

    help: str
    metavar: str | None = None
    shown_default: str | None = None  # in words, where the default is not one fixed value
    names: tuple[str, ...] = ()  # by default the option's own name, with dashes
    kind: Any = None  # the type of what is typed, where it does not follow from the option's type
    read: Callable[[Any], Any] | None = None  # from what is typed to the option's value
    variable: str | None = None  # of the environment


class Options(BaseModel):
    """None leaves an option at its default. A wrong name or value is a `DCBMError`."""

    # Deferred, so that --help builds no validator.
    model_config = ConfigDict(frozen=True, defer_build=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    noun: ClassVar[str] = "option"
    setting_names: ClassVar[tuple[str, ...]] = ()  # the training settings that it takes beside its fields

    def __init__(self, /, **given: Any) -> None:
        known = [*type(self).model_fields, *self.setting_names]
        if unknown := [name for name in given if name not in known]:
            raise DCBMError(unknown_name(self.noun, unknown[0], known))
        try:
            super().__init__(**{name: _native(value) for name, value in given.items() if value is not None})
        except ValidationError as error:
            # The value is not repeated, since it may be a secret.
            name = error.errors()[0]["loc"][0]
            faults = (fault["msg"].removeprefix("Value error, ") for fault in error.errors() if fault["loc"][0] == name)
            raise DCBMError(f"Bad {self.noun} {name}: {', or '.join(dict.fromkeys(faults))}.") from None

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        fields = cls.model_fields.items()
        return {name: each for name, field in fields for each in field.metadata if isinstance(each, Flag)}

    @classmethod
    def types(cls) -> dict[str, Any]:
        """Each option's type, without its flag and its checks."""
        return get_type_hints(cls)

    def part(self, model: type[BaseModel]) -> dict[str, Any]:
        """Those of these options that another model has too, as keywords."""
        return {name: value for name, value in vars(self).items() if name in model.model_fields}

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class WorkspaceOptions(Options):
    workspace: Annotated[
        PathLike | None,
        Flag("A folder or an s3:// URI.", shown_default="./dcbm-workspace", kind=str, variable="DCBM_WORKSPACE"),
    ] = None


Address = Annotated[str | None, Flag("Join this running Ray cluster instead of starting a local one.")]


def takes_options(function: Callable[..., T]) -> Callable[..., T]:
    """Replace a function's parameter `options` by one keyword for each field of its model.

    Editors do not run this. They read the same signatures in dcbm/__init__.pyi, which `make stub` writes.
    """
    signature = inspect.signature(function)
    own = dict(signature.parameters)
    model: type[Options] = own.pop("options").annotation

    @wraps(function)
    def with_keywords(*arguments: Any, **keywords: Any) -> T:
        direct = {name: keywords.pop(name) for name in own if name in keywords}
        return function(*arguments, **direct, options=model(**keywords))

    types = model.types()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=types[name],
        )
        for name, field in model.model_fields.items()
    ]
    if model.setting_names:
        added.append(inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD, annotation=Any))
    with_keywords.__signature__ = signature.replace(parameters=[*own.values(), *added])  # type: ignore[attr-defined]
    helps = [f"    {name}: {flag.help}" for name, flag in model.flags().items()]
    with_keywords.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *helps])
    return with_keywords


def as_list(given: PathLike | Sequence[PathLike] | None) -> list[str]:
    """An option that takes one value or several."""
    if given is None:
        return []
    return [os.fspath(item) for item in ([given] if isinstance(given, str | os.PathLike) else given)]


def split_commas(values: Iterable[str]) -> list[str]:
    """A list option may be repeated, or hold several names with commas between."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def read_pairs(values: Iterable[str] | None, flag: str, shape: str) -> dict[str, str]:
    """Split each KEY=VALUE at its last equals sign."""
    pairs = {}
    for text in values or []:
        key, _, value = text.rpartition("=")
        if not key.strip():
            raise DCBMError(f"{flag} takes {shape}, not {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def read_shares(values: Iterable[str] | None, flag: str, shape: str) -> dict[str, float] | None:
    pairs = read_pairs(values, flag, shape)
    try:
        return {name: float(share) for name, share in pairs.items()} or None
    except ValueError:
        raise DCBMError(f"{flag} takes a fraction such as 0.9, not {', '.join(pairs.values())}.") from None
