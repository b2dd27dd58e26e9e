// Colorings map a column to a color for each point, and describe the legend.
"use strict";

const CLASS_COLORS = [
  "#2563c9", "#ee7d1b", "#1d9e62", "#d6362f", "#8455d6", "#8a5a3c",
  "#e566b8", "#16a9bd", "#b5b21c", "#3b4656", "#8db4f5", "#f5b971",
];
// RGB stops of the continuous color scale, whose lightness increases.
const COLORMAP_STOPS = [[59, 28, 115], [44, 92, 178], [25, 158, 160], [118, 200, 92], [245, 200, 40]];
const PALETTE = Bokeh.Palettes.interp_palette(COLORMAP_STOPS, 128).map((rgba) => `rgb(${rgba.slice(0, 3)})`);
const MISSING_COLOR = "#a9b1bd";
const UNSELECTED_COLOR = "#dde2ea";
const TEXT_COLOR = "#1c2430";
const MAX_LEGEND_ENTRIES = 24;

function getClassColor(rank) {
  // Beyond the palette, hue steps of the golden angle keep consecutive classes distinct.
  return CLASS_COLORS[rank] ?? `hsl(${Math.round(rank * 137.5) % 360} 60% ${35 + (rank % 3) * 12}%)`;
}

// Classes get colors in order of first appearance, which appending rows does not change.
function createCategoricalColoring(column) {
  const classColors = [];
  [...new Set(column.indices)]
    .filter((index) => index >= 0)
    .forEach((index, rank) => (classColors[index] = column.colors?.[column.names[index]] ?? getClassColor(rank)));
  const entries = column.names.slice(0, MAX_LEGEND_ENTRIES).map((name, index) => ({ name, color: classColors[index] }));
  return {
    column,
    pointColors: Array.from(column.indices, (index) => classColors[index] ?? MISSING_COLOR),
    entries,
    omittedCount: column.names.length - entries.length,
  };
}

function createContinuousColoring(column) {
  const transform = column.isLogScale ? Math.log : (value) => value;
  const [low, high] = column.colorLimits.map(transform);
  const getColor = (value) => {
    const level = Math.floor((PALETTE.length * (transform(value) - low)) / (high - low || 1));
    return PALETTE[Math.min(Math.max(level, 0), PALETTE.length - 1)] ?? MISSING_COLOR;
  };
  return { column, pointColors: Array.from(column.values, getColor) };
}

function createColoring(column) {
  return column.names ? createCategoricalColoring(column) : createContinuousColoring(column);
}
