// What every plot of the page shares: axes, zoom, pan, printing and saving.
"use strict";

const Models = Bokeh.Models;
Bokeh.logger.set_level("warn");
// Bokeh takes a button that is held for 300 ms as a long press, and ignores the drag that follows.
Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 60_000;

const FONT = "system-ui, Helvetica, Arial, sans-serif";
const FONT_SIZE = "12px";
const ZOOM_FACTOR = 1.5;
// A key press pans by this fraction of the view.
const PAN_FRACTION = 0.1;
// A view is fitted to its data with this fraction of margin.
const PADDING_FRACTION = 0.06;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// Bokeh would typeset a plain string that contains $$…$$ as TeX.
const createPlainText = (text) => new Models.PlainText({ text });

function createAxis(isDatetime = false) {
  return new (isDatetime ? Models.DatetimeAxis : Models.LinearAxis)({
    ...(isDatetime ? {} : { formatter: new Models.BasicTickFormatter({ power_limit_high: 10 }) }),
    axis_label_text_font: FONT,
    axis_label_text_font_size: FONT_SIZE,
    axis_label_text_font_style: "normal",
    axis_label_text_color: TEXT_COLOR,
    axis_line_color: MISSING_COLOR,
    major_label_text_font: FONT,
    major_label_text_font_size: FONT_SIZE,
    major_tick_line_color: MISSING_COLOR,
    minor_tick_line_color: null,
  });
}

function createPlot({ isDatetime, ...attributes }) {
  const plot = new Models.Plot({
    x_range: new Models.Range1d({ start: 0, end: 1 }),
    y_range: new Models.Range1d({ start: 0, end: 1 }),
    title: null,
    toolbar_location: null,
    context_menu: null,
    min_border_right: 12,
    ...attributes,
  });
  plot.add_layout(createAxis(isDatetime), "below");
  plot.add_layout(createAxis(), "left");
  return plot;
}

// A subclass implements `drawPlot`, `getDataBounds`, `getExportTitle` and `addLegend`.
class View {
  // `figure` is an element from templates/macros.html.
  constructor(figure, { keepsAspect = false, isDatetime = false }) {
    Object.assign(this, { figure, keepsAspect, isDatetime });
    this.area = figure.querySelector(".plot");
    this.dragMenu = figure.querySelector("[name=drag]");
    this.plot = createPlot({ isDatetime, sizing_mode: "stretch_both" });
    this.dragTools = { pan: new Models.PanTool() };
  }

  async show() {
    this.plot.add_tools(...Object.values(this.dragTools), new Models.WheelZoomTool({ modifiers: { ctrl: true } }));
    this.plot.toolbar.active_drag = null;
    // On a touch screen, a swipe scrolls the page until the user chooses another action.
    if (matchMedia("(pointer: coarse)").matches) this.dragMenu.value = "scroll";
    this.drawPlot(this.plot);
    this.fitToData();
    this.plotView = await Bokeh.Plotting.show(this.plot, this.area);
    this.fitToData();
    this.setDragAction(this.dragMenu.value);
    this.addEventListeners();
  }

  addEventListeners() {
    const actions = {
      "zoom-in": () => this.zoomBy(ZOOM_FACTOR),
      "zoom-out": () => this.zoomBy(1 / ZOOM_FACTOR),
      reset: () => this.resetView(),
      png: () => saveImage(this, "png"),
      svg: () => saveImage(this, "svg"),
    };
    for (const [name, action] of Object.entries(actions)) {
      this.figure.querySelector(`button[name=${name}]`).onclick = action;
    }
    this.dragMenu.onchange = () => this.setDragAction(this.dragMenu.value);
    this.area.onkeydown = (event) => {
      if (!event.ctrlKey && !event.metaKey && !event.altKey && this.handleKey(event)) event.preventDefault();
    };
    const { inner_width: width, inner_height: height } = this.plot.properties;
    this.plot.on_change([width, height], () => this.refitAfterResize());
  }

  setDragAction(action) {
    this.area.dataset.drag = action;
    for (const [name, tool] of Object.entries(this.dragTools)) tool.active = name === action;
  }

  // Return whether the key has an action.
  handleKey({ key }) {
    if (key in ARROW_DIRECTIONS) this.panBy(ARROW_DIRECTIONS[key]);
    else if (key === "+" || key === "=") this.zoomBy(ZOOM_FACTOR);
    else if (key === "-") this.zoomBy(1 / ZOOM_FACTOR);
    else if (key === "0") this.resetView();
    else return false;
    return true;
  }

  // The visible interval of each axis.
  getBounds() {
    return [this.plot.x_range, this.plot.y_range].map(({ start, end }) => [start, end]);
  }

  // Show at least `bounds`, at one scale on both axes if the view keeps its aspect.
  setBounds(bounds) {
    const { width, height } = this.plotView?.frame.bbox ?? {};
    let spans = bounds.map(([start, end]) => end - start);
    if (this.keepsAspect && width && height) {
      const unitsPerPixel = Math.max(spans[0] / width, spans[1] / height);
      spans = [unitsPerPixel * width, unitsPerPixel * height];
    }
    [this.plot.x_range, this.plot.y_range].forEach((range, axis) => {
      const center = (bounds[axis][0] + bounds[axis][1]) / 2;
      const halfSpan = spans[axis] / 2 || 1;
      range.setv({ start: center - halfSpan, end: center + halfSpan });
    });
  }

  fitToData() {
    const pad = ([start, end]) => [start - PADDING_FRACTION * (end - start), end + PADDING_FRACTION * (end - start)];
    this.setBounds(this.getDataBounds().map(pad));
    this.fittedBounds = String(this.getBounds());
  }

  resetView() {
    this.fitToData();
  }

  isZoomedOrPanned() {
    return String(this.getBounds()) !== this.fittedBounds;
  }

  refitAfterResize() {
    if (!this.isZoomedOrPanned()) return this.fitToData();
    // Only the horizontal interval is kept, or a series of resizes would zoom out.
    const [xBounds, [bottom, top]] = this.getBounds();
    if (this.keepsAspect) this.setBounds([xBounds, Array(2).fill((bottom + top) / 2)]);
  }

  zoomBy(factor, center = this.getBounds().map(([start, end]) => (start + end) / 2)) {
    this.setBounds(this.getBounds().map((interval, axis) => interval.map((x) => center[axis] + (x - center[axis]) / factor)));
  }

  panBy(direction) {
    const shift = ([start, end], axis) => [start, end].map((x) => x + direction[axis] * PAN_FRACTION * (end - start));
    this.setBounds(this.getBounds().map(shift));
  }

  // Bokeh lays out asynchronously, which is too late for printing, so a scalable copy is printed.
  addPrintSnapshot() {
    if (!this.area.clientWidth) return;
    const { canvas } = this.plotView.export("png");
    const copy = createElement("canvas", { className: "snapshot", width: canvas.width, height: canvas.height });
    copy.getContext("2d").drawImage(canvas, 0, 0);
    this.area.after(copy);
  }
}

// A line chart, as curves.py describes it.
class CurveView extends View {
  constructor(figure, chart) {
    super(figure, {});
    this.chart = chart;
  }

  drawPlot(plot) {
    const { xTitle, yTitle, ticks, curves } = this.chart;
    plot.left[0].axis_label = yTitle;
    plot.below[0].setv({
      axis_label: xTitle,
      ticker: new Models.FixedTicker({ ticks: ticks.map(([position]) => position) }),
      major_label_overrides: new Map(ticks),
    });
    plot.center = [new Models.Grid({ dimension: 1, ticker: plot.left[0].ticker })];
    for (const { x, y, color, isDashed, hasMarkers } of curves) {
      const source = new Models.ColumnDataSource({ data: { x, y } });
      const fields = { x: { field: "x" }, y: { field: "y" }, line_color: color };
      plot.add_glyph(new Models.Line({ ...fields, line_width: 2, line_dash: isDashed ? [5, 4] : [] }), source);
      if (hasMarkers) plot.add_glyph(new Models.Scatter({ ...fields, fill_color: color, size: 6 }), source);
    }
  }

  getDataBounds() {
    const { curves } = this.chart;
    return [findBounds(curves.flatMap(({ x }) => x)), findBounds([0, ...curves.flatMap(({ y }) => y)])];
  }

  getExportTitle() {
    return this.chart.title;
  }

  addLegend(plot) {
    addClassLegend(plot, null, this.chart.curves);
  }
}
