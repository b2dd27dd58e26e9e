"""Randomly written tables are read back with one row for each data line, or the line is named."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers.tables import delimited

SEED_COUNT = 120
LEGENDS = (
    [],
    ["", "v0: speed (m/s)", "v1: angle, 0 = north", "", "Survey (c) 2001-2025"],
    ["", ""],
)
PREAMBLES = ([], ["Exported by the logger", ""], ["Site: A", "# operator unknown"])


@dataclass
class RandomTable:
    delimiter: str
    #: The lines above the rows, the rows as lists of cells, and the lines below.
    head: list[str]
    rows: list[list[str]]
    tail: list[str]
    values: np.ndarray
    notes: list[str]
    line_ending: str
    encoding: str

    def write_file(self, path):
        lines = [*self.head, *map(self.delimiter.join, self.rows), *self.tail]
        path.write_text("\n".join(lines), self.encoding, newline=self.line_ending)
        return path


def make_note(generator, index, delimiter):
    """Return a text cell as it is written, and as it should be read."""
    note = generator.choice(["plain"] * 12 + ["#id", "ditto", "unclosed", "quoted", "two lines"])
    quoted = f"a{delimiter.strip() or ' '}b"
    return {
        "plain": (f"s{index}", f"s{index}"),
        "#id": (f"#{index}", f"#{index}"),
        "ditto": ('"', '"'),
        "unclosed": ('"open', '"open'),
        "quoted": (f'"{quoted}""c"', f'{quoted}"c'),
        "two lines": ('"one\ntwo"', "one\ntwo"),
    }[note]


def make_table(seed):
    generator = random.Random(seed)
    delimiter = generator.choice([",", ";", "\t", "|", " ", "   "])
    is_whitespace = delimiter.startswith(" ")
    shape = generator.choice([30, 30, 90, 450]), generator.randint(2, 5)
    values = np.random.default_rng(seed).normal(size=shape).round(3)
    values[: generator.choice([0, 0, 1, 3])] = np.nan
    missing = generator.choice(["NaN", "NA"] if is_whitespace else ["NaN", "NA", "", "?"])
    mark = generator.choice(".,") if delimiter == ";" else "."
    rows = [[missing if np.isnan(v) else str(v).replace(".", mark) for v in row] for row in values]
    names = [f"v{index}" for index in range(shape[1])]
    notes = []
    if generator.random() < 0.7:
        position = generator.choice([0, 1, shape[1]])
        names.insert(position, "note")
        for index, row in enumerate(rows):
            written, note = make_note(generator, index, delimiter)
            row.insert(position, written)
            notes.append(note)
    if generator.random() < 0.5:
        names.insert(0, "at")
        for index, row in enumerate(rows):
            row.insert(0, f"2026-01-01T{index // 60:02}:{index % 60:02}:00")
    has_header = bool(notes) or generator.random() < 0.7
    head = [*generator.choice(PREAMBLES), delimiter.join(names)] if has_header else []
    if has_header and generator.random() < 0.3:
        head.append(delimiter.join(["[m]"] * len(names)))
    line_ending = generator.choice(["\n", "\r\n", "\r"])
    encoding = generator.choice(["utf-8", "utf-8-sig"])
    tail = generator.choice(LEGENDS)
    return RandomTable(delimiter, head, rows, tail, values, notes, line_ending, encoding)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 400)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_every_data_line_is_one_row(tmp_path, seed):
    table = make_table(seed)
    dataset = read_files(table.write_file(tmp_path / "table.txt"))
    assert_array_equal(dataset.rows.read(slice(0, len(dataset.rows))), table.values)
    if table.notes:
        assert dataset.metadata.take(np.arange(len(table.notes)))["note"].to_pylist() == table.notes


@pytest.mark.parametrize("seed", range(SEED_COUNT // 3))
def test_a_row_with_an_extra_cell_is_named_by_its_line(tmp_path, seed):
    table = make_table(seed)
    index = random.Random(seed).choice([3, 4, len(table.rows) // 2, len(table.rows) - 1])
    table.rows[index].append("7")
    line_break_count = sum(note.count("\n") for note in table.notes[:index])
    line_number = len(table.head) + index + line_break_count + 1
    with pytest.raises(InputError, match=rf"line {line_number}\b"):
        read_files(table.write_file(tmp_path / "table.txt"))
