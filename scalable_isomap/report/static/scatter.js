// A scatter plot of the points on any two or three of a view's columns, linked through `state`.
"use strict";

const { ndarray } = Bokeh.require("core/util/ndarray");

// Distances in CSS pixels.
const MAX_HOVER_DISTANCE = 12;
const MAX_TAP_DISTANCE = 24;
const MIN_DRAG_DISTANCE = 5;
const MIN_KEYBOARD_STEP = 8;
const PIXELS_PER_RADIAN = 120;
const KEYBOARD_ROTATION_PIXELS = 20;
const MARKER_SIZE = Math.min(Math.max(280 / Math.sqrt(allPoints.length), 2.5), 7);
// While a view rotates, it draws about this many points.
const MAX_ROTATING_POINT_COUNT = 3000;
const DENSITY_RGB = [98, 112, 132];
// A fixed pseudorandom order, so that the last file or class does not cover the others.
const SHUFFLED_POINTS = allPoints.toSorted((first, second) => ((first * 0.618034) % 1) - ((second * 0.618034) % 1));

// The squared correlation of geodesic distances with the distances on the given axes.
function estimateExplainedVariance({ geodesics, differences }, axes) {
  const x = decodeArray(geodesics, Float32Array);
  const offsets = axes.map((axis) => decodeArray(differences[axis], Float32Array));
  const y = x.map((_, pair) => Math.hypot(...offsets.map((values) => values[pair])));
  const getMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const getCovariance = (u, v) => getMean(Array.from(u, (value, i) => value * v[i])) - getMean(u) * getMean(v);
  return getCovariance(x, y) ** 2 / (getCovariance(x, x) * getCovariance(y, y)) || 0;
}

class ScatterView extends View {
  // `description` is a view of plot_data.py.
  constructor(figure, description) {
    const axisMenus = [...figure.querySelectorAll("select[name=axis]")];
    super(figure, { keepsAspect: description.keepsAspect, isDatetime: columns[axisMenus[0].value].isDatetime });
    Object.assign(this, { description, axisMenus, rotation: INITIAL_ROTATION });
    this.ring = this.area.querySelector(".ring");
    this.dragTools.box = new Models.BoxSelectTool({ renderers: [] });
    this.dragTools.lasso = new Models.LassoSelectTool({ renderers: [], continuous: false });
    this.readAxisMenus();
  }

  readAxisMenus() {
    const was3d = this.is3d;
    this.axisKeys = this.axisMenus.map(({ value }) => value).filter(Boolean);
    this.axisColumns = this.axisKeys.map((key) => columns[key]);
    this.is3d = this.axisKeys.length === 3;
    this.dragMenu.querySelector("[value=rotate]").disabled = !this.is3d;
    if (this.is3d !== was3d && this.dragMenu.value !== "scroll") this.dragMenu.value = this.is3d ? "rotate" : "box";
    this.area.ariaLabel = `${this.description.title}: scatter plot of ${this.axisColumns.map(({ title }) => title).join(" and ")}`;
    this.figure.querySelector(".fit").textContent = this.describeFit();
    this.projectPoints();
  }

  // How much of the geodesic distances the drawn axes explain, which is less than all axes do.
  describeFit() {
    const { fit, columnKeys } = this.description;
    if (!fit) return "";
    const axes = [...new Set(this.axisKeys)].map((key) => columnKeys.indexOf(key));
    const total = fit.explainedVariance > 0.999 ? "over 99.9%" : `${(100 * fit.explainedVariance).toFixed(1)}%`;
    if (axes.length === fit.dimensionCount) return `These axes explain ${total} of the geodesic variance.`;
    const drawn = `${Math.round(100 * estimateExplainedVariance(fit, axes))}%`;
    return `These axes explain about ${drawn} of the geodesic variance; all ${fit.dimensionCount} explain ${total}.`;
  }

  projectPoints() {
    let depths = null;
    if (this.is3d) {
      const projection = new Projection(this.axisColumns, this.rotation);
      [this.xs, this.ys, depths] = projection.projectPoints();
      this.axes3d = projection.layOutAxes();
    } else {
      [this.xs, this.ys = new Float64Array(allPoints.length)] = this.axisColumns.map(({ values }) => values);
      this.axes3d = { lines: [], labels: [] };
    }
    const stride = this.isRotating ? Math.ceil(allPoints.length / MAX_ROTATING_POINT_COUNT) : 1;
    this.drawOrder = SHUFFLED_POINTS.filter((point) => point % stride === 0 && !Number.isNaN(this.xs[point] + this.ys[point]));
    if (depths) this.drawOrder.sort((first, second) => depths[first] - depths[second]);
    this.drawOrder.sort((first, second) => isNewPoint(first) - isNewPoint(second)); // new rows on top
  }

  // The selected points, or all without a selection, in the order in which they are drawn.
  listActivePoints() {
    return state.selection ? this.drawOrder.filter((point) => state.selection.has(point)) : this.drawOrder;
  }

  getDataBounds() {
    const marks = [...this.axes3d.lines.flat(), ...this.axes3d.labels.map(({ position }) => position)];
    return [this.xs, this.ys].map((values, axis) => findBounds([...findBounds(values), ...marks.map((mark) => mark[axis])]));
  }

  drawPlot(plot) {
    if (!plot.renderers.length) this.addLayers(plot);
    const [density, axisLines, unselected, training, added, axisLabels] = plot.renderers;
    const getPointData = (points) => ({
      x: Float64Array.from(points, (point) => this.xs[point]),
      y: Float64Array.from(points, (point) => this.ys[point]),
      color: points.map((point) => state.coloring.pointColors[point]),
    });
    const activePoints = this.listActivePoints();
    const { lines, labels } = this.axes3d;
    density.visible = this.showsDensity();
    unselected.data_source.data = getPointData(this.drawOrder.filter((point) => state.selection?.has(point) === false));
    training.data_source.data = getPointData(activePoints.filter((point) => !isNewPoint(point)));
    added.data_source.data = getPointData(activePoints.filter(isNewPoint));
    axisLines.data_source.data = { xs: lines.map((line) => line.map(([x]) => x)), ys: lines.map((line) => line.map(([, y]) => y)) };
    axisLabels.data_source.data = {
      x: labels.map(({ position }) => position[0]),
      y: labels.map(({ position }) => position[1]),
      text: labels.map(({ text }) => text),
      angle: labels.map(({ angle }) => angle),
    };
    [plot.below[0], plot.left[0]].forEach((axis, index) => {
      const column = this.axisColumns[index];
      axis.visible = !this.is3d && Boolean(column);
      if (column && axis.axis_label?.text !== column.title) axis.axis_label = createPlainText(column.title);
    });
  }

  showsDensity() {
    const { density, columnKeys } = this.description;
    return Boolean(density) && String(this.axisKeys) === String(columnKeys.slice(0, 2));
  }

  addLayers(plot) {
    const position = { x: { field: "x" }, y: { field: "y" } };
    const marker = { ...position, size: MARKER_SIZE, line_color: null, fill_color: { field: "color" } };
    const text = { text: { field: "text" }, angle: { field: "angle" }, text_font: FONT, text_font_size: FONT_SIZE };
    this.addDensityLayer(plot);
    for (const glyph of [
      new Models.MultiLine({ xs: { field: "xs" }, ys: { field: "ys" }, line_color: MISSING_COLOR }),
      new Models.Scatter({ ...marker, fill_color: UNSELECTED_COLOR }),
      new Models.Scatter(marker),
      new Models.Scatter({ ...marker, marker: "triangle", size: MARKER_SIZE + 4, line_color: TEXT_COLOR, line_width: 0.5 }),
      new Models.Text({ ...position, ...text, text_color: TEXT_COLOR, text_align: "center", text_baseline: "middle" }),
    ]) {
      plot.add_glyph(glyph);
    }
  }

  addDensityLayer(plot) {
    const { values = "AA==", shape = [1, 1], lowerBounds = [0, 0], upperBounds = [1, 1] } = this.description.density ?? {};
    const pixels = new Uint8Array(4 * shape[0] * shape[1]);
    decodeArray(values, Uint8Array).forEach((intensity, index) => pixels.set([...DENSITY_RGB, intensity / 3], 4 * index));
    const image = ndarray(new Uint32Array(pixels.buffer), { dtype: "uint32", shape });
    const [x, y] = lowerBounds;
    const glyph = new Models.ImageRGBA({ image: { field: "image" }, x, y, dw: upperBounds[0] - x, dh: upperBounds[1] - y });
    plot.add_glyph(glyph, new Models.ColumnDataSource({ data: { image: [image] } }));
  }

  redraw() {
    this.drawPlot(this.plot);
  }

  resetView() {
    this.rotation = INITIAL_ROTATION;
    this.projectPoints();
    this.redraw();
    this.fitToData();
  }

  // Rotate as a drag by `dx` and `dy` pixels does.
  rotateBy(dx, dy) {
    const { yaw, pitch } = this.rotation;
    this.rotation = { yaw: yaw + dx / PIXELS_PER_RADIAN, pitch: pitch - dy / PIXELS_PER_RADIAN };
    this.projectPoints();
    this.redraw();
    if (!this.isRotating && !this.isZoomedOrPanned()) this.fitToData();
  }

  zoomBy(factor) {
    const point = state.inspectedPoint;
    super.zoomBy(factor, point !== null && this.isPointVisible(point) ? [this.xs[point], this.ys[point]] : undefined);
  }

  // The position of `point` in pixels from the top left of the plot.
  locatePoint(point) {
    const { x_scale: xScale, y_scale: yScale } = this.plotView.frame;
    return [xScale.compute(this.xs[point]), yScale.compute(this.ys[point])];
  }

  isPointVisible(point) {
    return this.area.clientWidth > 0 && this.plotView.frame.bbox.contains(...this.locatePoint(point));
  }

  // The active point with the least finite cost, given its offset in pixels from `origin`, or null.
  findPoint(origin, getCost) {
    const { bbox } = this.plotView.frame;
    let bestPoint = null;
    let minCost = Number.MAX_VALUE;
    for (const point of this.listActivePoints()) {
      const [x, y] = this.locatePoint(point);
      const cost = bbox.contains(x, y) ? getCost(x - origin[0], y - origin[1]) : Infinity;
      if (cost <= minCost) [bestPoint, minCost] = [point, cost];
    }
    return bestPoint;
  }

  findPointAtPointer({ clientX, clientY, pointerType }) {
    const { left, top } = this.area.getBoundingClientRect();
    const maxDistance = pointerType === "touch" ? MAX_TAP_DISTANCE : MAX_HOVER_DISTANCE;
    return this.findPoint([clientX - left, clientY - top], (dx, dy) => {
      // Points under the pointer tie, so the last one drawn, which is on top, wins.
      const distance = Math.max(Math.hypot(dx, dy), MARKER_SIZE / 2);
      return distance <= maxDistance ? distance : Infinity;
    });
  }

  // The nearest point in `direction` from the inspected one, or without one the most central point.
  findNextPoint([right, up]) {
    const current = state.inspectedPoint;
    const { hcenter, vcenter } = this.plotView.frame.bbox;
    if (current === null || !this.isPointVisible(current)) return this.findPoint([hcenter, vcenter], Math.hypot);
    const getCost = (minStep) => (dx, dy) => {
      const step = dx * right - dy * up;
      return step > minStep ? step + 2 * Math.abs(dx * up + dy * right) : Infinity;
    };
    const origin = this.locatePoint(current);
    return this.findPoint(origin, getCost(MIN_KEYBOARD_STEP)) ?? this.findPoint(origin, getCost(0)) ?? current;
  }

  updateRing() {
    const point = state.inspectedPoint;
    this.ring.hidden = point === null || !this.isPointVisible(point);
    if (!this.ring.hidden) this.ring.style.translate = this.locatePoint(point).map((x) => `${x}px`).join(" ");
  }

  selectRegion({ type, sx0, sx1, sy0, sy1, sx, sy }) {
    const region = new Path2D();
    if (type === "rect") region.rect(sx0, sy0, sx1 - sx0, sy1 - sy0);
    else sx.forEach((x, index) => region.lineTo(x, sy[index]));
    const context = createElement("canvas").getContext("2d");
    selectPoints(this.drawOrder.filter((point) => context.isPointInPath(region, ...this.locatePoint(point))));
  }

  handleKey(event) {
    const direction = ARROW_DIRECTIONS[event.key];
    if (direction && !event.shiftKey) {
      inspectPoint(this.findNextPoint(direction), this);
    } else if (direction && this.dragMenu.value === "rotate") {
      this.rotateBy(KEYBOARD_ROTATION_PIXELS * direction[0], -KEYBOARD_ROTATION_PIXELS * direction[1]);
      inspectPoint(null);
    } else if (event.key === "Enter") {
      selectPoints(this.drawOrder.filter((point) => this.isPointVisible(point)));
    } else {
      return super.handleKey(event);
    }
    return true;
  }

  addEventListeners() {
    super.addEventListeners();
    for (const menu of this.axisMenus) {
      menu.onchange = () => {
        this.readAxisMenus();
        this.setDragAction(this.dragMenu.value);
        this.resetView();
      };
    }
    this.plot.on_event("selectiongeometry", ({ geometry, final }) => final && this.selectRegion(geometry));
    this.plotView.repainted.connect(() => updateInspection());
    // In the capture phase, so that the action is set before Bokeh starts a gesture.
    this.area.addEventListener("pointerdown", (event) => this.startDrag(event), true);
    this.area.onpointermove = (event) => this.movePointer(event);
    this.area.onpointerup = this.area.onpointercancel = (event) => this.finishDrag(event);
    this.area.onpointerleave = ({ pointerType }) => pointerType === "touch" || inspectPoint(null);
    this.area.onblur = () => state.inspectedView === this && inspectPoint(null);
  }

  startDrag({ clientX, clientY, shiftKey, isPrimary, button }) {
    if (button !== 0) return;
    const action = this.dragMenu.value;
    // A second finger starts a pinch, which is neither a tap nor a rotation.
    if (!isPrimary) return this.drag && Object.assign(this.drag, { hasMoved: true, isPinch: true });
    this.setDragAction(shiftKey && action !== "lasso" ? "box" : action);
    this.drag = { x: clientX, y: clientY, hasMoved: false };
  }

  movePointer(event) {
    if (!this.drag) return event.pointerType === "touch" || inspectPoint(this.findPointAtPointer(event), this);
    const [dx, dy] = [event.clientX - this.drag.x, event.clientY - this.drag.y];
    if (this.drag.isPinch || (!this.drag.hasMoved && Math.hypot(dx, dy) <= MIN_DRAG_DISTANCE)) return;
    this.drag = { x: event.clientX, y: event.clientY, hasMoved: true };
    inspectPoint(null);
    this.isRotating = this.area.dataset.drag === "rotate";
    if (this.isRotating) this.rotateBy(dx, dy);
  }

  finishDrag(event) {
    if (event.type === "pointerup" && this.drag?.hasMoved === false) inspectPoint(this.findPointAtPointer(event), this);
    this.drag = null;
    if (this.isRotating) {
      this.isRotating = false;
      this.rotateBy(0, 0);
    }
    this.setDragAction(this.dragMenu.value);
  }

  getExportTitle() {
    return `${document.title}: ${this.description.title}`;
  }

  addLegend(plot) {
    const { column, entries, omittedCount } = state.coloring;
    if (!entries) return addColorBar(plot, column);
    addClassLegend(plot, omittedCount ? `${column.title} (${omittedCount} more not listed)` : column.title, entries);
  }
}
