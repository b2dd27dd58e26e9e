// Saving a view as an image, and the selected points as CSV.
"use strict";

// The longer side of a saved plot's frame, in CSS pixels, and the least height that fits a legend.
const IMAGE_FRAME_SIZE = 900;
const MIN_IMAGE_FRAME_HEIGHT = 320;
const LEGEND_ROW_COUNT = 12;
// The significant digits that float32 holds.
const CSV_PRECISION = 7;
// A spreadsheet evaluates such a cell as a formula unless it is a number, as in io/export.py.
const FORMULA_PATTERN = /^[=+\-@\t\r]/;
const NUMBER_PATTERN = /^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$/;

function saveBlob(blob, fileName) {
  createElement("a", { href: URL.createObjectURL(blob), download: fileName }).click();
}

function formatCsvCell(text) {
  const cell = FORMULA_PATTERN.test(text) && !NUMBER_PATTERN.test(text) ? `'${text}` : text;
  // Semicolons and tabs are quoted too, since a spreadsheet may split cells at them.
  return /[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function saveCsv(points) {
  const savedColumns = Object.values(columns).filter(({ csvName }) => csvName);
  const rows = points.map((point) => savedColumns.map((column) => column.formatValue(point, CSV_PRECISION)));
  const lines = [savedColumns.map(({ csvName }) => csvName), ...rows].map((cells) => `${cells.map(formatCsvCell)}\n`);
  saveBlob(new Blob(lines, { type: "text/csv" }), "selection.csv");
}

function addClassLegend(plot, title, entries) {
  const positions = entries.map(() => NaN);
  const swatches = plot.add_glyph(
    new Models.Scatter({ x: { field: "x" }, y: { field: "x" }, fill_color: { field: "color" }, line_color: null, size: 10 }),
    new Models.ColumnDataSource({ data: { x: positions, color: entries.map(({ color }) => color) } }),
  );
  const items = entries.map(({ name }, index) => new Models.LegendItem({ label: { value: name }, renderers: [swatches], index }));
  const ncols = Math.ceil(items.length / LEGEND_ROW_COUNT) || 1;
  const fonts = { label_text_font: FONT, title_text_font: FONT, title_text_font_style: "normal" };
  plot.add_layout(new Models.Legend({ title, items, ncols, ...fonts, location: "top_left", border_line_color: null }), "right");
}

function addColorBar(plot, column) {
  const [low, high] = column.colorLimits;
  const Mapper = column.isLogScale ? Models.LogColorMapper : Models.LinearColorMapper;
  const colorBar = new Models.ColorBar({
    color_mapper: new Mapper({ palette: PALETTE, low, high: high > low ? high : low + 1 }),
    title: createPlainText(column.title),
    title_text_font: FONT,
    title_text_font_style: "normal",
    major_label_text_font: FONT,
    width: 16,
  });
  if (column.isDatetime) colorBar.setv({ ticker: new Models.DatetimeTicker(), formatter: new Models.DatetimeTickFormatter() });
  plot.add_layout(colorBar, "right");
}

// Draw `view` again off screen, with a title and a legend. `format` is "png" or "svg".
async function saveImage(view, format) {
  const { width, height } = view.plotView.frame.bbox;
  const scale = Math.max(IMAGE_FRAME_SIZE / Math.max(width, height), MIN_IMAGE_FRAME_HEIGHT / height);
  const plot = createPlot({
    isDatetime: view.isDatetime,
    title: new Models.Title({ text: createPlainText(view.getExportTitle()), text_font: FONT, text_font_size: "15px" }),
    output_backend: format === "svg" ? "svg" : "canvas",
    x_range: view.plot.x_range.clone(),
    y_range: view.plot.y_range.clone(),
    frame_width: Math.round(scale * width),
    frame_height: Math.round(scale * height),
    width: null,
    height: null,
    min_border: 12,
  });
  view.drawPlot(plot);
  view.addLegend(plot);
  const container = document.body.appendChild(createElement("div", { className: "offscreen" }));
  const plotView = await Bokeh.Plotting.show(plot, container);
  const blob = await plotView.export(format).to_blob();
  plot.document.clear();
  container.remove();
  saveBlob(blob, `${view.figure.dataset.name.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "")}.${format}`);
}
