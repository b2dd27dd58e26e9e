// The state that links the views, and the page's legend, selection summary and tooltip.
"use strict";

// A selection shows up to this many thumbnails.
const MAX_THUMBNAIL_COUNT = 48;
const TOOLTIP_OFFSET = 14;

const getElement = (id) => document.getElementById(id);
// `selection` is a set of points, or null. `selectedClass` is its legend entry, if it has one.
const state = { coloring: null, selection: null, selectedClass: null, inspectedPoint: null, inspectedView: null };
const spriteSheet = report.thumbnails && createElement("img", { src: report.thumbnails.url });

function createThumbnail(point) {
  const { width, height, columnCount } = report.thumbnails;
  const title = `row ${columns.row.formatValue(point)}`;
  const canvas = createElement("canvas", { width, height, title, role: "img", ariaLabel: title });
  const corner = [(point % columnCount) * width, Math.floor(point / columnCount) * height];
  canvas.getContext("2d").drawImage(spriteSheet, ...corner, width, height, 0, 0, width, height);
  return canvas;
}

function createSwatch(background, className = "") {
  const swatch = createElement("i", { className });
  swatch.style.background = background;
  return swatch;
}

function createLegendContent({ column, entries, omittedCount }) {
  if (!entries) {
    const [low, high] = column.colorLimits.map((limit) => column.formatNumber(limit, 3));
    const colorBar = createSwatch(`linear-gradient(to right, ${PALETTE})`, "colorbar");
    return [low, Object.assign(colorBar, { role: "img", ariaLabel: "dark to light" }), high];
  }
  const buttons = entries.map(({ name, color }, index) => {
    const toggleClass = () =>
      state.selectedClass === index ? selectPoints([]) : selectPoints(allPoints.filter((point) => column.indices[point] === index), index);
    return createElement("button", { onclick: toggleClass, ariaPressed: "false" }, createSwatch(color), name || "(empty)");
  });
  return omittedCount ? [...buttons, `and ${omittedCount.toLocaleString("en")} more`] : buttons;
}

function readColorMenu() {
  state.coloring = createColoring(columns[getElement("color").value]);
  state.selectedClass = null;
  getElement("legend").ariaLabel = `Legend: ${state.coloring.column.title}`;
  getElement("legend").replaceChildren(...createLegendContent(state.coloring));
}

function describeSelection(points) {
  const rowCount = points.reduce((sum, point) => sum + (columns.weight?.values[point] ?? 1), 0);
  if (Math.round(rowCount) === points.length) return `${formatCount(points.length, "row")} selected`;
  const estimate = formatCount(Math.round(Number(rowCount.toPrecision(3))), "row");
  return `${formatCount(points.length, "point")} selected, for about ${estimate}`;
}

const listSelectedPoints = () => allPoints.filter((point) => state.selection?.has(point));

// Select `points` in every view. An empty list clears the selection.
function selectPoints(points, selectedClass = null) {
  Object.assign(state, { selection: points.length ? new Set(points) : null, selectedClass });
  getElement("selection").textContent = points.length ? describeSelection(points) : "";
  getElement("selection-actions").hidden = !points.length;
  getElement("legend").querySelectorAll("button").forEach((button, index) => (button.ariaPressed = index === selectedClass));
  if (spriteSheet) {
    const stride = Math.ceil(points.length / MAX_THUMBNAIL_COUNT);
    getElement("thumbnails").replaceChildren(...listSelectedPoints().filter((_, index) => index % stride === 0).map(createThumbnail));
  }
  inspectPoint(null);
  scatterViews.forEach((view) => view.redraw());
}

// Mark `point` in every view, with a tooltip in `view`. Null hides them.
function inspectPoint(point, view = null) {
  if (point === state.inspectedPoint && view === state.inspectedView) return;
  Object.assign(state, { inspectedPoint: point, inspectedView: view });
  getElement("tooltip").replaceChildren(...(point === null ? [] : createTooltipContent(point, view)));
  updateInspection();
}

function createTooltipContent(point, view) {
  const detailColumns = report.detailKeys.map((key) => columns[key]);
  // The timeline's own position would repeat the row or the time.
  const shownColumns = [...view.axisColumns, state.coloring.column].filter((column) => column !== columns.timeline);
  const entries = [...new Set([...detailColumns, ...shownColumns])]
    .filter((column) => column.formatValue(point))
    .flatMap((column) => [createElement("dt", {}, column.title), createElement("dd", {}, column.formatValue(point))]);
  return [...(spriteSheet ? [createThumbnail(point)] : []), createElement("dl", {}, ...entries)];
}

// Move the rings and the tooltip to the inspected point.
function updateInspection() {
  const { inspectedPoint: point, inspectedView: view } = state;
  const tooltip = getElement("tooltip");
  scatterViews.forEach((each) => each.plotView && each.updateRing());
  tooltip.hidden = point === null || view.ring.hidden;
  if (tooltip.hidden) return;
  const { left, top } = view.area.getBoundingClientRect();
  const [x, y] = view.locatePoint(point);
  const { clientWidth, clientHeight } = document.documentElement;
  const getTooltipStart = (position, size, limit) =>
    position + TOOLTIP_OFFSET + size <= limit ? position + TOOLTIP_OFFSET : Math.max(position - TOOLTIP_OFFSET - size, 0);
  tooltip.style.left = `${scrollX + getTooltipStart(left + x, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${scrollY + getTooltipStart(top + y, tooltip.offsetHeight, clientHeight)}px`;
}

function addPageListeners() {
  getElement("color").onchange = () => {
    readColorMenu();
    scatterViews.forEach((view) => view.redraw());
  };
  getElement("clear").onclick = () => selectPoints([]);
  getElement("save-csv").onclick = () => saveCsv(listSelectedPoints());
  addEventListener("keydown", ({ key }) => key === "Escape" && (state.selection ? selectPoints([]) : inspectPoint(null)));
  const removeSnapshots = () => document.querySelectorAll(".snapshot").forEach((snapshot) => snapshot.remove());
  addEventListener("afterprint", removeSnapshots);
  addEventListener("beforeprint", () => {
    removeSnapshots();
    views.forEach((view) => view.addPrintSnapshot());
  });
}

async function showPage() {
  readColorMenu();
  await Promise.all([spriteSheet?.decode(), ...views.map((view) => view.show())]);
  addPageListeners();
  document.body.ariaBusy = "false";
}

const scatterViews = report.views.map((description, index) => new ScatterView(getElement(`view-${index}`), description));
const views = [...scatterViews, ...report.charts.map((chart, index) => new CurveView(getElement(`chart-${index}`), chart))];
showPage();
