// One chart: a few metrics of every shown run. `view` is what all charts share (see page.js).

const MARGIN = { left: 64, right: 14, top: 8, bottom: 22 };
const MOST_DOTS = 60; // a series with few points, such as validation, marks each and is not smoothed

class Chart {
  // `metrics` are [name, label]; each has its own style of line.
  constructor({ title, metrics, unit = NUMBER, wide = false, fromZero = false }, view) {
    Object.assign(this, { metrics, unit, fromZero, view });
    this.plot = svg("svg", { class: "plot", tabindex: 0, role: "img", "aria-label": title });
    this.note = html("span", { class: "note" });
    const keys = metrics.length < 2 ? [] : metrics.map(([, label], style) => html("span", {},
      svg("svg", { class: "key" }, svg("path", { class: `line style${style % 3}`, d: "M0 4H24" })), label));
    this.element = html("figure", { class: wide ? "card wide" : "card" },
      html("figcaption", {}, html("h2", {}, title), this.note, keys), this.plot);
    this.listen();
  }

  shownSeries() {
    return this.view.runs.filter((run) => run.shown).flatMap((run) =>
      this.metrics.flatMap(([name, label], style) => run.metrics.has(name)
        ? [{ run, name, label, style: style % 3, points: run.metrics.get(name).points }] : []));
  }

  // ---- Drawing ----

  draw() {
    const { width, height } = this.plot.getBoundingClientRect();
    if (!width) return;
    const { axis, log } = this.view, range = this.view.range();
    const series = this.shownSeries();
    const inView = series.flatMap(({ points }) =>
      points.filter((point) => point[axis] >= range[0] && point[axis] <= range[1]));
    this.fits = (value) => value !== null && (!log || value > 0);
    let low = Infinity, high = -Infinity;
    for (const value of inView.flatMap((point) => [point.low, point.value, point.high]).filter(this.fits)) {
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
    if (this.fromZero && !log && low <= high) low = Math.min(low, 0);
    const box = this.box = { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
    this.x = linearScale(range, [box.left, box.right], Math.max(2, (box.right - box.left) / 70), axis === "step" ? STEPS : TIME);
    this.y = low > high ? { at: () => NaN, ticks: [] }
      : valueScale(low, high, [box.bottom, box.top], (box.bottom - box.top) / 26, this.unit, log);

    this.note.textContent = [
      inView.some((point) => point.notFinite) && "red marks: not finite",
      log && inView.some((point) => point.low !== null && point.low <= 0) && "not above 0: left out",
    ].filter(Boolean).join("; ");
    // An inner svg clips what a zoom leaves outside.
    const [x, y, w, h] = [box.left - 4, 0, box.right - box.left + 8, box.bottom + 4];
    this.overlay = svg("g");
    this.plot.replaceChildren(...this.axes(),
      svg("svg", { x, y, width: w, height: h, viewBox: [x, y, w, h].join(" ") },
        series.map((one) => this.curve(one, range)), this.overlay));
  }

  axes() {
    const { left, right, top, bottom } = this.box;
    return [
      this.y.ticks.map(({ value, label }) => [
        svg("path", { class: "grid", d: `M${left} ${this.y.at(value)}H${right}` }),
        svg("text", { class: "y", x: left - 6, y: this.y.at(value), "dominant-baseline": "middle", "text-anchor": "end" }, label)]),
      this.x.ticks.map(({ value, label }) => [
        svg("path", { class: "grid", d: `M${this.x.at(value)} ${top}V${bottom}` }),
        svg("text", { class: "x", x: this.x.at(value), y: bottom + 16,
          "text-anchor": right - this.x.at(value) < 3 * label.length - 12 ? "end" : "middle" }, label)]),
    ].flat(2);
  }

  place(point, key = "value") {
    const y = this.fits(point[key]) ? this.y.at(point[key]) : this.box.bottom;
    return `${this.x.at(point[this.view.axis]).toFixed(1)} ${Math.max(-1e6, Math.min(y, 1e6)).toFixed(1)}`;
  }

  curve({ run, name, style, points }, [from, to]) {
    const { axis, smoothing } = this.view;
    const group = svg("g", { class: "series", style: colourOf(run), "data-run": run.index, "data-metric": name });
    const add = (kind, parts) => parts.length && group.append(svg("path", { class: kind, d: parts.join("") }));
    const crop = (all) => all.slice(Math.max(0, firstFrom(all, axis, from) - 1), firstFrom(all, axis, to) + 1);
    const drawable = (all) => this.y.ticks.length ? stretches(crop(all), (point) => this.fits(point.value)) : [];
    const line = (stretch) => `M${stretch.map((point) => this.place(point)).join("L")}`;
    const raw = drawable(points), isSparse = points.length <= MOST_DOTS;

    if (points.some((point) => point.firstStep !== point.step)) {
      add("band", raw.map((stretch) => `M${[
        ...stretch.map((point) => this.place(point, "high")),
        ...stretch.map((point) => this.place(point, "low")).reverse()].join("L")}Z`));
    }
    if (smoothing && !isSparse) add("line raw", raw.map(line));
    add(`line style${style}`, (smoothing && !isSparse ? drawable(smooth(points, smoothing)) : raw).map(line));
    add("dots", raw.filter((stretch) => isSparse || stretch.length === 1).flat().map((point) => `M${this.place(point)}h0`));
    add("gaps", crop(points).filter((point) => point.notFinite)
      .map((point) => `M${this.x.at(point[axis]).toFixed(1)} ${this.box.top}v9`));
    return group;
  }

  // ---- Pointing ----

  // The point of each series nearest to `x`, but for runs that had ended by then.
  pointsAt(x) {
    const { axis } = this.view, slack = this.x.valueAt(8) - this.x.valueAt(0);
    return this.shownSeries().filter(({ run }) => x <= run[axis] + slack)
      .map((series) => ({ ...series, point: nearestPoint(series.points, axis, x) }));
  }

  showCursor(x) {
    if (!this.overlay) return;
    this.overlay.replaceChildren(...x === null ? [] : [
      svg("path", { class: "cursor", d: `M${this.x.at(x)} ${this.box.top}V${this.box.bottom}` }),
      ...this.pointsAt(x).filter(({ point }) => this.y.ticks.length && this.fits(point.value)).map(({ run, point }) =>
        svg("path", { class: "dots", style: colourOf(run), d: `M${this.place(point)}h0` }))]);
  }

  describe({ run, label, point }) {
    const text = (value) => formatValue(this.unit, value, 6);
    const where = point.firstStep === point.step ? [`step ${formatCount(point.step)}`] : [
      `mean of steps ${formatCount(point.firstStep)} to ${formatCount(point.step)}`,
      point.value !== null && `from ${text(point.low)} to ${text(point.high)}`,
      point.notFinite && `${formatCount(point.notFinite)} not finite`];
    if (this.view.axis === "seconds") where.push(TIME.format(point.seconds, 3));
    return html("tr", {},
      html("td", { class: "named", style: colourOf(run) }, run.label),
      this.metrics.length > 1 ? html("td", {}, label) : [],
      html("td", { class: "value" }, text(point.value)),
      html("td", { class: "where" }, where.filter(Boolean).join(", ")));
  }

  pointAt(pixel, clientY) {
    this.pixel = Math.max(this.box.left, Math.min(pixel, this.box.right));
    const x = this.x.valueAt(this.pixel), frame = this.plot.getBoundingClientRect();
    this.view.point(x, this.pointsAt(x).map((found) => this.describe(found)),
      frame.left + this.pixel, clientY ?? frame.top);
  }

  listen() {
    const on = (type, listener) => this.plot.addEventListener(type, listener);
    const follow = (event) => this.pointAt(event.clientX - this.plot.getBoundingClientRect().left, event.clientY);
    let dragFrom = null;
    on("pointerdown", (event) => {
      follow(event);
      if (event.button === 0 && event.pointerType !== "touch") {
        dragFrom = this.pixel;
        this.plot.setPointerCapture(event.pointerId);
      }
    });
    on("pointermove", (event) => {
      follow(event);
      if (dragFrom === null) return;
      this.overlay.append(svg("rect", { class: "selection", x: Math.min(dragFrom, this.pixel),
        width: Math.abs(dragFrom - this.pixel), y: this.box.top, height: this.box.bottom - this.box.top }));
    });
    on("pointerup", () => {
      const ends = [dragFrom ?? this.pixel, this.pixel].sort((a, b) => a - b);
      dragFrom = null;
      if (ends[1] - ends[0] > 6) this.view.zoomTo(ends.map(this.x.valueAt));
    });
    on("pointercancel", () => { dragFrom = null; });
    on("dblclick", () => this.view.zoomTo(null));
    on("pointerleave", (event) => event.pointerType === "touch" || this.view.point(null));
    on("blur", () => this.view.point(null));
    on("keydown", (event) => {
      const stride = event.shiftKey ? 1 : 10;
      const move = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
      if (!move) return;
      event.preventDefault();
      this.pointAt((this.pixel ?? this.box.left) + move);
    });
  }
}
