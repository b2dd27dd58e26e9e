// The orthographic projection of three columns, which a scatter view draws with its axes.
"use strict";

// The initial direction of view, in radians: from slightly above, and slightly to one side.
const INITIAL_ROTATION = { yaw: 0.3, pitch: 1.25 };
// Ticks, tick labels and axis titles lie these fractions of the longest axis outside the box.
const TICK_OFFSET = 0.025;
const TICK_LABEL_OFFSET = 0.1;
const TITLE_OFFSET = 0.23;

class Projection {
  constructor(axisColumns, { yaw, pitch }) {
    this.axisColumns = axisColumns;
    this.center = axisColumns.map(({ bounds }) => (bounds[0] + bounds[1]) / 2);
    this.size = Math.max(...axisColumns.map(({ bounds }) => bounds[1] - bounds[0])) || 1;
    const [cosYaw, sinYaw, cosPitch, sinPitch] = [Math.cos(yaw), Math.sin(yaw), Math.cos(pitch), Math.sin(pitch)];
    // The directions to the right, up, and toward the viewer.
    this.basis = [
      [cosYaw, -sinYaw, 0],
      [sinYaw * cosPitch, cosYaw * cosPitch, sinPitch],
      [-sinYaw * sinPitch, -cosYaw * sinPitch, cosPitch],
    ];
  }

  // Return x, y and depth, in units of the longest axis.
  projectPosition(position) {
    const [x, y, z] = position.map((value, axis) => (value - this.center[axis]) / this.size);
    return this.basis.map((direction) => direction[0] * x + direction[1] * y + direction[2] * z);
  }

  // Return arrays of every point's x, y and depth.
  projectPoints() {
    const [xs, ys, zs] = this.axisColumns.map(({ values }) => values);
    const [x0, y0, z0] = this.center;
    return this.basis.map(([a, b, c]) =>
      xs.map((x, point) => (a * (x - x0) + b * (ys[point] - y0) + c * (zs[point] - z0)) / this.size),
    );
  }

  // Of the box's four edges along `axis`, return the ends of one on its outline, and the outward normal.
  findOuterEdge(axis) {
    const [dx, dy] = this.basis.map((direction) => direction[axis]);
    const length = Math.hypot(dx, dy) || 1;
    const sign = (Math.abs(dx) > Math.abs(dy) ? Math.sign(dx) : -Math.sign(dy)) || 1; // below, or to the left
    const normal = [(sign * dy) / length, (-sign * dx) / length];
    const corner = this.axisColumns.map(({ bounds }, other) => {
      const isOutward = normal[0] * this.basis[0][other] + normal[1] * this.basis[1][other] > 0;
      return bounds[Number(isOutward)];
    });
    const locate = (value, offset = 0) =>
      this.projectPosition(corner.with(axis, value)).slice(0, 2).map((x, index) => x + offset * normal[index]);
    return { locate, length, angle: Math.atan(dy / dx) || 0 };
  }

  // Return the axes' line segments and labels.
  layOutAxes() {
    const lines = [];
    const labels = [];
    this.axisColumns.forEach((column, axis) => {
      const [lower, upper] = column.bounds;
      const { locate, length, angle } = this.findOuterEdge(axis);
      lines.push([locate(lower), locate(upper)]);
      labels.push({ position: locate(this.center[axis], TITLE_OFFSET), text: column.title, angle });
      // An axis that is short, or seen end on, has no room for ticks.
      const tickCount = Math.floor((5 * length * (upper - lower)) / this.size);
      if (tickCount < 1) return;
      const ticker = new Models.BasicTicker({ desired_num_ticks: tickCount });
      for (const tick of ticker.get_ticks_no_defaults(lower, upper, 0, tickCount).major) {
        lines.push([locate(tick), locate(tick, TICK_OFFSET)]);
        labels.push({ position: locate(tick, TICK_LABEL_OFFSET), text: column.formatNumber(tick, 3), angle: 0 });
      }
    });
    return { lines, labels };
  }
}
