"""Encoding dataclasses as JSON and Zarr arrays, and as pickles, by the names in `schema.py`."""

import copyreg
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.errors import InputError, StoreError
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.storage.schema import FORMAT_VERSION, RECORD_FIELDS


class InputReference:
    """Refers to a fit's input. Stored work is filed under the input's digest, so it is omitted."""


@dataclass(frozen=True)
class RecordBinding:
    """The correspondence between a dataclass and a record type of the schema."""

    cls: type
    type_name: str
    #: The dataclass field for each stored field.
    attribute_names: dict[str, str]

    def get_stored_fields(self, instance: object) -> dict[str, Any]:
        return {stored: getattr(instance, name) for stored, name in self.attribute_names.items()}

    def to_attributes(self, stored_fields: dict[str, Any]) -> dict[str, Any]:
        if unknown := stored_fields.keys() - self.attribute_names.keys():
            raise _make_unknown_error(f"field {min(unknown)} in {self.type_name}")
        return {self.attribute_names[stored]: value for stored, value in stored_fields.items()}


_BINDINGS_BY_NAME: dict[str, RecordBinding] = {}
_BINDINGS_BY_CLASS: dict[type, RecordBinding] = {}


def serializable[T](type_name: str, /, **stored_names: str) -> Callable[[type[T]], type[T]]:
    """Store a dataclass, and pickle it, as the schema's record type `type_name`.

    Its fields may hold JSON values, arrays, CSR arrays and other serializable dataclasses. A field
    is stored under its own name unless `stored_names` gives another. The stored names must be the
    schema's, so a renamed field fails at import instead of changing the format.
    """

    def bind_class(cls: type[T]) -> type[T]:
        names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
        attribute_names = {stored_names.get(name, name): name for name in names}
        if attribute_names.keys() != set(RECORD_FIELDS[type_name]):
            raise TypeError(
                f"{cls.__name__} stores {list(attribute_names)}, and the schema's {type_name} has "
                f"{list(RECORD_FIELDS[type_name])}; give the stored name of a renamed field"
            )
        binding = RecordBinding(cls, type_name, attribute_names)
        _BINDINGS_BY_NAME[type_name] = binding
        _BINDINGS_BY_CLASS[cls] = binding
        copyreg.pickle(cls, _reduce_record)
        return cls

    return bind_class


def get_record_binding(type_name: str) -> RecordBinding:
    """Return the binding of a record type whose class has been imported."""
    if type_name not in _BINDINGS_BY_NAME:
        raise _make_unknown_error(f"record type {type_name}")
    return _BINDINGS_BY_NAME[type_name]


def build_record(type_name: str, stored_fields: dict[str, Any]) -> Any:
    """Return the dataclass instance of a record."""
    binding = get_record_binding(type_name)
    return binding.cls(**binding.to_attributes(stored_fields))


def unpickle_record(
    format_version: int, type_name: str, stored_fields: dict[str, Any], module_name: str
) -> Any:
    """Rebuild a pickled record. Pickles name this function, so its name is part of the format.

    `module_name` is imported only if the class is not, as on a Dask worker. An estimator's module
    imports all of its records, so a pickled estimator does not depend on where they are defined.
    """
    if format_version > FORMAT_VERSION:
        raise _make_unknown_error(f"format {format_version}")
    if type_name not in _BINDINGS_BY_NAME:
        import_module(module_name)
    return build_record(type_name, stored_fields)


def _reduce_record(instance: object) -> tuple[Any, ...]:
    binding = _BINDINGS_BY_CLASS[type(instance)]
    stored_fields = binding.get_stored_fields(instance)
    return unpickle_record, (FORMAT_VERSION, binding.type_name, stored_fields, instance.__module__)


def _make_unknown_error(description: str) -> StoreError:
    return StoreError(f"the stored model has an unknown {description}; upgrade scalable-isomap")


def encode_value(value: Any, save_array: Callable[[Array | BlockArray], Any]) -> Any:
    """Return `value` as JSON, with each array replaced by what `save_array` returns for it."""

    def encode_items(items: dict[str, Any]) -> dict[str, Any]:
        return {key: encode_value(item, save_array) for key, item in items.items()}

    match value:
        case InputReference():
            return None
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return [encode_value(item, save_array) for item in value]
        case dict():
            return {"mapping": encode_items(value)}
        case np.ndarray():
            return {"array": save_array(value)}
        case BlockArray():
            return {"lazy_array": save_array(value)}
        case csr_array():
            parts = [value.data, value.indices, value.indptr, value.shape]
            return {"csr": encode_value(parts, save_array)}
    if binding := _BINDINGS_BY_CLASS.get(type(value)):
        return {"type": binding.type_name, "fields": encode_items(binding.get_stored_fields(value))}
    raise InputError(
        f"{value!r} cannot be kept in a store, which holds no pickles; "
        "give a name or plain numbers instead, or fit without a store"
    )


def decode_value(encoded: Any, open_array: Callable[[Any], BlockArray]) -> Any:
    """Invert `encode_value`. Lists become tuples."""

    def decode_items(items: dict[str, Any]) -> dict[str, Any]:
        return {key: decode_value(item, open_array) for key, item in items.items()}

    match encoded:
        case list():
            return tuple(decode_value(item, open_array) for item in encoded)
        case {"mapping": items}:
            return decode_items(items)
        case {"array": reference}:
            return open_array(reference)[...]
        case {"lazy_array": reference}:
            return open_array(reference)
        case {"csr": parts}:
            *arrays, shape = decode_value(parts, open_array)
            return csr_array(tuple(arrays), shape=shape)
        case {"type": type_name, "fields": stored_fields}:
            return build_record(type_name, decode_items(stored_fields))
    return encoded


def compute_fingerprint(value: Any) -> str:
    """Return a digest of anything that `encode_value` takes. A stored array counts by its path."""

    def identify_array(array: Array | BlockArray) -> Any:
        if isinstance(array, BlockArray) and array.store:
            return array.path
        values = np.ascontiguousarray(array[...])
        return [values.dtype.str, values.shape, hashlib.sha256(values.data).hexdigest()]

    text = json.dumps(encode_value(value, identify_array), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
