
// Two lanes on one scale, with a ribbon from each run of turns to the turn that it could have been.
const LANES = { top: 30, model: 34, tools: 35, ribbon: 78, caption: 30, axis: 26 };
const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400, 604800];
const TOOL_ROWS = 4;

function lay(blocks) {
  let at = 0;
  for (const block of blocks) {
    block.start = at;
    block.end = at += block.spans.reduce((end, span) => Math.max(end, span[1]), block.model);
  }
  return at;
}

class Timeline {
  constructor(log, onPick) {
    this.log = log;
    this.ran = lay(log.turns);
    this.could = lay(log.groups);
    this.whole = Math.max(this.ran, this.could, 0.001);
    for (const group of log.groups) {
      group.turns = log.turns.slice(group.first - 1, group.last);
      group.calls = group.turns.flatMap((turn) => turn.calls);
      for (const turn of group.turns) turn.group = group;
    }
    this.from = 0;
    this.span = this.whole;
    this.upper = LANES.top;
    this.lower = this.upper + LANES.model + LANES.tools + LANES.ribbon;
    this.height = this.lower + LANES.model + LANES.tools + LANES.caption + LANES.axis;
    this.canvas = el("canvas", { style: { height: `${this.height}px` }, role: "img", tabIndex: 0,
      ariaLabel: "The log's turns as they ran, above the same work with its turns joined. Arrow keys move." });
    this.tip = el("div.tip", { hidden: true });
    this.node = el("div.timeline", null, this.canvas, this.tip);
    this.listen(onPick);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  listen(onPick) {
    const { canvas } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      drag = { x: event.clientX, from: this.from };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (drag) this.view(drag.from - (event.clientX - drag.x) / this.scale, this.span);
      else this.hover(event);
    };
    canvas.onpointerup = (event) => {
      const block = drag && Math.abs(event.clientX - drag.x) < 4 && this.at(event);
      drag = null;
      if (block) onPick(block.number || block.last);
    };
    canvas.onpointercancel = canvas.onpointerleave = () => {
      drag = this.active = null;
      this.tip.hidden = true;
      this.draw();
    };
    canvas.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) this.view(this.from + (step * this.span) / 5, this.span);
    };
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      if (event.ctrlKey) this.zoom(Math.exp(-event.deltaY / 200), event.offsetX / canvas.clientWidth);
      else this.view(this.from + event.deltaX / this.scale, this.span);
    }, { passive: false });
  }

  view(from, span) {
    this.span = Math.min(this.whole, Math.max(span, 5));
    this.from = Math.max(0, Math.min(from, this.whole - this.span));
    this.draw();
  }

  zoom(factor, anchor = 0.5) {
    const span = Math.max(this.span / factor, 5);
    this.view(this.from + (this.span - span) * anchor, span);
  }

  show(first, last) {
    const [start, end] = [this.log.turns[first - 1].start, this.log.turns[last - 1].end];
    this.active = this.log.turns[last - 1].group;
    this.view(start - (end - start), (end - start) * 3);
  }

  // The lower lane is shifted so that the first group in view starts under its own turns.
  get shift() {
    const group = this.log.groups.find((group) => group.turns.at(-1).end > this.from);
    if (!group) return 0;
    const [start, end] = [group.turns[0].start, group.turns.at(-1).end];
    return this.from - (group.start + ((this.from - start) / (end - start)) * (group.end - group.start));
  }

  at({ offsetX, offsetY }) {
    const time = this.from + offsetX / this.scale;
    if (offsetY < this.lower - LANES.ribbon / 2) return this.log.turns.find((turn) => turn.end > time);
    const shift = this.shift;
    return this.log.groups.find((group) => group.end + shift > time);
  }

  hover(event) {
    const block = this.at(event);
    this.tip.hidden = !block;
    this.active = block && (block.group || block);
    if (block) {
      this.tip.replaceChildren(...this.describe(block));
      const room = this.canvas.clientWidth - this.tip.offsetWidth;
      this.tip.style.left = `${Math.max(0, Math.min(event.offsetX + 14, room))}px`;
      this.tip.style.top = `${event.offsetY + 18}px`;
    }
    this.draw();
  }

  describe(block) {
    const title = block.number ? `Turn ${block.number}` : turnRange(block.first, block.last);
    const times = this.log.timed ? `model ${clock(block.model)}, tools ${clock(block.end - block.start - block.model)}` : "";
    const { apart, first } = block.group || block;
    const joins = block.calls.length ? `Could have joined turn ${first}.` : "Announces a call, and makes none.";
    return [
      el("header", null, el("b", null, title), el("span", null, times)),
      ...block.calls.slice(0, 8).map((call) => callLine(call)),
      block.calls.length > 8 && el("p", null, `and ${block.calls.length - 8} more`),
      !block.calls.length && el("p", null, block.text || "A reply with no calls."),
      block.avoidable ? el("p.accent", null, joins) : apart && el("p", null, `Had to wait: ${apart}.`),
    ].filter(Boolean);
  }

  draw() {
    const { canvas, log } = this;
    const width = canvas.clientWidth;
    if (!width) return;
    canvas.width = width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const colors = {};
    this.color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    this.font = style.fontFamily;
    this.scale = width / this.span;
    const shift = this.shift;
    const above = (time) => (time - this.from) * this.scale;
    const below = (time) => above(time + shift);
    if (log.timed) this.axis(above, width);
    for (const group of log.groups) {
      if (group.turns.at(-1).end < this.from || Math.min(above(group.turns[0].start), below(group.start)) > width) continue;
      this.ribbon(group, above, below);
      for (const turn of group.turns) {
        this.block(turn, above, this.upper, this.upper + LANES.model + 3, turn.avoidable ? "accent" : "model");
      }
      this.block(group, below, this.lower, this.lower + LANES.model + 3, "model");
    }
    const size = (time, blocks) => (log.timed ? `${clock(time)} · ` : "") + counted(blocks.filter((b) => b.calls.length).length, "tool turn");
    this.caption("As it ran", size(this.ran, log.turns), this.upper - 11);
    this.caption("As it could have", size(this.could, log.groups), this.lower + LANES.model + LANES.tools + 20);
    if (this.span === this.whole && log.timed) this.saving(below(this.could), width);
  }

  rect(x, y, width, height, color) {
    const { pen } = this;
    pen.fillStyle = this.color(color);
    pen.beginPath();
    pen.roundRect(x, y, width, height, width > 5 ? 2.5 : 0);
    pen.fill();
  }

  write(text, x, y, color, font = "12px", align = "left") {
    const { pen } = this;
    Object.assign(pen, { font: `${font} ${this.font}`, fillStyle: this.color(color), textAlign: align });
    pen.fillText(text, x, y);
    return pen.measureText(text).width;
  }

  caption(name, figures, y) {
    this.write(figures, this.write(name, 0, y, "ink", "600 13px") + 10, y, "muted", "13px");
  }

  block(block, x, modelTop, toolsTop, color) {
    const width = block.model * this.scale;
    this.rect(x(block.start), modelTop, width - Math.min(1.5, width / 5), LANES.model, color);
    const name = block.number || (block.first === block.last ? block.first : `${block.first}–${block.last}`);
    if (width > 5 + 6.5 * String(name).length) {
      this.write(name, x(block.start) + width / 2, modelTop + 21, `on-${color}`, "500 11px", "center");
    }
    const pitch = (LANES.tools - 3) / TOOL_ROWS;
    block.spans.forEach(([start, end], index) => {
      const length = Math.max((end - start) * this.scale, Math.min(5, width / 3));
      this.rect(x(block.start + start), toolsTop + (index % TOOL_ROWS) * pitch, length, pitch - 1, block.calls[index].access);
    });
  }

  ribbon(group, above, below) {
    const isJoined = group.turns.length > 1;
    if (!isJoined && group !== this.active) return;
    const { pen } = this;
    const [top, bottom] = [this.upper + LANES.model, this.lower];
    const [bend, middle] = [top + LANES.tools, bottom - LANES.ribbon / 2];
    const [a, b] = [above(group.turns[0].start), above(group.turns.at(-1).end) - 1];
    const [c, d] = [below(group.start), below(group.end) - 1];
    pen.beginPath();
    pen.moveTo(a, top);
    pen.lineTo(a, bend);
    pen.bezierCurveTo(a, middle, c, middle, c, bottom);
    pen.lineTo(d, bottom);
    pen.bezierCurveTo(d, middle, b, middle, b, bend);
    pen.lineTo(b, top);
    pen.globalAlpha = group === this.active ? 0.4 : 0.16;
    pen.fillStyle = this.color(isJoined ? "accent" : "model");
    pen.fill();
    pen.globalAlpha = 1;
  }

  saving(left, width) {
    const { pen } = this;
    if (width - left < 16) return;
    pen.strokeStyle = this.color("accent");
    pen.setLineDash([4, 4]);
    pen.beginPath();
    pen.roundRect(left + 3.5, this.lower + 0.5, width - left - 4, LANES.model - 1, 3);
    pen.stroke();
    const text = `${clock(this.ran - this.could)} sooner`;
    const fits = width - left > 8 * text.length;
    if (!fits && width < 520) return;
    const [x, y] = fits ? [(left + width) / 2, 22] : [width, LANES.model + LANES.tools + 20];
    this.write(text, x, this.lower + y, "accent-ink", "600 13px", fits ? "center" : "right");
  }

  axis(x, width) {
    const step = TICKS.find((step) => step * this.scale > 96) || this.span;
    const y = this.height - LANES.axis + 4;
    this.rect(0, y, width, 1, "line");
    for (let time = Math.ceil(this.from / step) * step; x(time) < width - 50; time += step) {
      const label = time < 3600 || step >= 60 ? clock(time) : `${Math.floor(time / 60)} min ${time % 60} s`;
      this.rect(x(time), y, 1, 18, "line");
      this.write(label, x(time) + 5, y + 15, "muted", "11px");
    }
  }
}
