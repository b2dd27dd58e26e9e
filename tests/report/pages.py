"""Reading a written report without a browser."""

import base64
import html
import json
import re

import numpy as np


def read_plot_data(path):
    page = path.read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="plot-data"[^>]*>(.*?)</script>', page)[1])


def read_column(plot_data, key):
    """Return a column's numbers, or its texts with None for a missing one."""
    column = plot_data["columns"][key]
    data = base64.b64decode(column["values"])
    if "names" in column:
        return np.array([*column["names"], None], object)[np.frombuffer(data, "<i4")]
    stored = np.frombuffer(data, "<f8" if column["isExact"] else "<f4").astype(float)
    return column["offset"] + column["scale"] * stored


def read_table(path, title):
    """Return the markup of each row's cells, by the text of the row's heading."""
    page = path.read_text(encoding="utf-8")
    table = re.search(rf'<table aria-label="{title}">(.*?)</table>', page, re.DOTALL)[1]
    rows = re.findall(r'<th scope="row">([^<]*).*?</th>(.*?)</tr>', table)
    return {
        html.unescape(heading).strip(): re.findall("<td>(.*?)</td>", cells)
        for heading, cells in rows
    }


def parse_number(cell):
    return float(re.sub("<[^>]*>", "", cell).split()[0])
