// The columns that encoding.py and plot_data.py wrote. A "point" is an index into every column:
// the plotted training rows come first, and then any new rows.
"use strict";

// Significant digits of a value in a tooltip or a legend.
const DISPLAY_PRECISION = 5;

function decodeArray(base64, ArrayType) {
  const text = atob(base64);
  return new ArrayType(new Uint8Array(text.length).map((_, index) => text.charCodeAt(index)).buffer);
}

// A string among `children` becomes a text node, so user-supplied text is never parsed as markup.
function createElement(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// The least and the greatest finite value.
function findBounds(values) {
  let [lower, upper] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < lower) lower = value;
    if (value > upper) upper = value;
  }
  return lower <= upper ? [lower, upper] : [0, 0];
}

class NumericColumn {
  constructor({ values, ...attributes }) {
    Object.assign(this, attributes);
    const stored = decodeArray(values, this.isExact ? Float64Array : Float32Array);
    this.values = Float64Array.from(stored, (value) => this.offset + this.scale * value);
    this.bounds = findBounds(this.values);
    // A column far from 0 needs further digits to tell its values apart.
    const offsetRatio = Math.max(...this.bounds.map(Math.abs)) / (this.bounds[1] - this.bounds[0]);
    this.offsetDigits = Number.isFinite(offsetRatio) ? Math.max(Math.floor(Math.log10(offsetRatio)), 0) : 0;
  }

  formatNumber(value, precision) {
    if (this.isDatetime) return new Date(value).toISOString().replace("T", " ").replace(/(\.000)?Z$/, "");
    const integerDigits = Math.abs(value) < 1e15 ? Math.floor(Math.log10(Math.abs(value))) + 1 : 0;
    return String(Number(value.toPrecision(Math.min(Math.max(precision + this.offsetDigits, integerDigits), 17))));
  }

  // An empty string for a missing value.
  formatValue(point, precision = DISPLAY_PRECISION) {
    return Number.isNaN(this.values[point]) ? "" : this.formatNumber(this.values[point], precision);
  }
}

class CategoricalColumn {
  constructor({ values, ...attributes }) {
    Object.assign(this, attributes);
    // Indices into `names`, or -1 for a missing value.
    this.indices = decodeArray(values, Int32Array);
  }

  formatValue(point) {
    return this.names[this.indices[point]] ?? "";
  }
}

const report = JSON.parse(document.getElementById("plot-data").textContent);
const columns = Object.fromEntries(
  Object.entries(report.columns).map(([key, column]) => [
    key,
    column.names ? new CategoricalColumn(column) : new NumericColumn(column),
  ]),
);
const allPoints = [...columns.row.values.keys()];
const isNewPoint = (point) => point >= report.trainingPointCount;
