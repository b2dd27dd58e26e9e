"""The stored names are the schema's, whatever the Python names are."""

import json
import pickle
import pickletools
from dataclasses import dataclass
from pathlib import Path

import pytest

from scalable_isomap import Isomap
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import StoreError
from scalable_isomap.runtime.storage import schema, serialization


@pytest.fixture
def example_type(monkeypatch):
    """Add a record type "example" with one field, "size"."""
    monkeypatch.setitem(schema.RECORD_FIELDS, "example", ("size",))
    for registry in ("_BINDINGS_BY_NAME", "_BINDINGS_BY_CLASS"):
        monkeypatch.setattr(serialization, registry, dict(getattr(serialization, registry)))


def test_the_schema_equals_its_snapshot():
    snapshot = json.loads((Path(__file__).parent / "format-2-schema.json").read_text())
    assert schema.FORMAT_VERSION == 2
    assert {name: sorted(fields) for name, fields in schema.RECORD_FIELDS.items()} == snapshot


def test_every_record_type_has_a_class():
    for type_name in schema.RECORD_FIELDS:
        assert serialization.get_record_binding(type_name).type_name == type_name


def test_the_manual_lists_every_record_type():
    manual = (Path(__file__).parents[2] / "docs/store.md").read_text(encoding="utf-8")
    assert [name for name in schema.RECORD_FIELDS if f"`{name}`" not in manual] == []


def test_a_renamed_field_keeps_its_stored_name(example_type):
    @serialization.serializable("example", byte_count="size")
    @dataclass
    class Renamed:
        byte_count: int

    encoded = serialization.encode_value(Renamed(3), None)
    assert encoded == {"type": "example", "fields": {"size": 3}}
    assert serialization.decode_value(encoded, None) == Renamed(3)


def test_a_renamed_field_without_its_stored_name_is_refused(example_type):
    @dataclass
    class Renamed:
        byte_count: int

    with pytest.raises(TypeError, match="byte_count"):
        serialization.serializable("example")(Renamed)


@pytest.mark.parametrize(
    "encoded",
    [{"type": "future", "fields": {}}, {"type": "spectrum_step", "fields": {"future": 1}}],
)
def test_a_name_from_a_later_release_asks_for_an_upgrade(encoded):
    with pytest.raises(StoreError, match=r"future.*upgrade"):
        serialization.decode_value(encoded, None)


def test_a_pickle_has_schema_names_and_no_private_class_names():
    data = pickle.dumps(Isomap().fit(bent_sheet(100)[0]))
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert {"model", "neighbor_graph", "isomap_result"} <= strings
    assert not {"Model", "NeighborGraph", "IsomapResult", "BlockArray"} & strings
