
const DATA = JSON.parse(document.getElementById("data").textContent);
const FINDINGS_AT_ONCE = 25;

const card = (title, aside, ...body) =>
  el("section.card", null, el("header", null, el("h2", null, title), aside), ...body);
const meter = (share, kind) =>
  el("div.meter", null, el(`i.${kind}`, { style: { width: `${Math.min(share, 1) * 100}%` } }));
const fileName = (log) => log.file.split(/[\\/]/).at(-1);
const button = (text, onclick, props) => el("button", { type: "button", onclick, ...props }, text);

function headline(bill) {
  const title = bill.needed < bill.used
    ? [`${counted(bill.used, "tool turn")}, where `, el("em", null, number(bill.needed)), " would do"]
    : [bill.used ? `${counted(bill.used, "tool turn")}${bill.unseen ? ", with unknown tools" : ", and none to spare"}` : "No tool calls"];
  const source = bill.logs === 1 ? `one ${DATA.logs[0].agent} log` : counted(bill.logs, "log");
  return el("header.top", null,
    el("p.brand", null, el("span.mark", null, el("i"), el("i"), el("i")), el("b", null, "abreast"), " audit"),
    el("h1", null, title),
    el("p.lede", null, `${counted(bill.calls, "call")} in ${source}. ${percent(bill.batched)} of turns held more than one call. ${bill.unseen}`));
}

function tiles(bill) {
  return el("div.tiles", null, bill.figures.map((figure) =>
    el("div.tile", null,
      el("span", null, `Avoidable ${figure.name}`), el("strong", null, figure.avoidable),
      meter(figure.share, "accent"), el("span", null, `${percent(figure.share)} of ${figure.whole}`))));
}

function bars(rows) {
  const most = Math.max(...rows.map((row) => row.value), 1e-9);
  return el("div.bars", null, rows.flatMap((row) =>
    [el("span", null, row.name), meter(row.value / most, row.kind), el("span.value", null, row.text)]));
}

function habits(bill) {
  const rows = bill.kinds.filter((kind) => kind.saved).map((kind) =>
    ({ name: kind.title, value: kind.saved, text: counted(kind.saved, "turn"), kind: "accent" }));
  return rows.length > 0 && card("Where the turns went", null, bars(rows));
}

function waiting(bill) {
  const rows = bill.waiting.map(({ name, seconds, text }) =>
    ({ name, text, value: seconds, kind: name === "abreast" ? "read" : "model" }));
  return rows.length > 0 && card("Waiting for tools", el("span", null, "same turns, by policy"), bars(rows));
}

function advice(bill) {
  const list = el("ul.advice", null, bill.advice.map((line) => el("li", null, line)));
  const copy = button("Copy", () => navigator.clipboard.writeText(bill.advice.map((line) => `- ${line}\n`).join("")).then(
    () => (copy.textContent = "Copied"), () => getSelection().selectAllChildren(list)));
  return bill.advice.length > 0 && card("Worth adding to the agent’s prompt", copy, list);
}

function declare({ title, lines }) {
  return lines.length > 0 && card(title, null, el("pre", null, lines.join("\n")));
}

function comparison(rows) {
  const row = (tag) => (cells) => el("tr", null, cells.map((cell) => el(tag, null, cell)));
  return rows && card("Compared", null, el("table", null, row("th")(["", "These logs", "The others"]), rows.map(row("td"))));
}

function turnBox(log, turn) {
  const calls = turn.calls.map((call) =>
    el("details", null, callLine(call, "summary"), el("pre", null, call.summary, "\n\n", call.result || "(no output)")));
  return el(turn.avoidable ? "div.turn.avoidable" : "div.turn", null,
    el("h4", null, `Turn ${turn.number}`, el("span", null, `${log.unit} ${number(turn.place)}`)),
    !calls.length && el("p", null, turn.text), calls);
}

function findingBody(log, finding, timeline) {
  const better = finding.better.map(([turn, index]) => callLine(log.turns[turn - 1].calls[index]));
  const title = { chain: "As one chain", conflict: "The order to keep" }[finding.kind] || "The better turn";
  const show = () => {
    timeline.show(finding.turns[0], finding.turns.at(-1));
    timeline.node.scrollIntoView({ block: "center" });
  };
  return el("div.body", null,
    el("div", null, el("h3", null, "As it ran"), finding.turns.map((n) => turnBox(log, log.turns[n - 1]))),
    el("div", null,
      better.length > 0 && [el("h3", null, title), el("div.turn.better", null, better)],
      el("h3", null, "Evidence"), el("ul", null, finding.evidence.map((line) => el("li", null, line))),
      button("Show on the timeline", show)));
}

function findingRow(log, finding, timeline) {
  const tag = finding.hazard ? el("span.tag.bad", null, "hazard")
    : finding.saved > 0 && el("span.tag", null, `−${counted(finding.saved, "turn")}`);
  const row = el("details.finding", null, el("summary", null,
    el("span.where", null, turnRange(finding.turns[0], finding.turns.at(-1))),
    el("b", null, finding.title), el("span.message", null, finding.message), tag));
  row.addEventListener("toggle", () => row.append(findingBody(log, finding, timeline)), { once: true });
  return row;
}

class Findings {
  constructor(log, timeline) {
    this.log = log;
    this.timeline = timeline;
    this.all = [...log.findings].sort((a, b) => b.saved - a.saved);
    this.chips = el("div.chips");
    this.list = el("div");
    this.node = card("Findings", el("span", null, "the costliest first"), this.chips, this.list);
    this.show(null);
  }

  show(kind, count = FINDINGS_AT_ONCE, first = null) {
    const kinds = [{ kind: null, title: "All", count: this.all.length }, ...this.log.bill.kinds];
    this.chips.replaceChildren(...kinds.map((each) =>
      button([each.title, el("span", null, number(each.count))], () => this.show(each.kind), { ariaPressed: each.kind === kind })));
    const chosen = this.all.filter((finding) => finding !== first && (!kind || finding.kind === kind));
    if (first) chosen.unshift(first);
    const rows = chosen.slice(0, count).map((finding) => findingRow(this.log, finding, this.timeline));
    const rest = chosen.length - rows.length;
    const more = button(`Show more (${number(rest)} left)`, () => this.show(kind, count * 4, first), { hidden: !rest });
    this.list.replaceChildren(...rows, more);
  }

  open(turn) {
    const finding = this.all.find((finding) => finding.turns.includes(turn));
    if (!finding) return;
    this.show(null, FINDINGS_AT_ONCE, finding);
    this.list.firstChild.open = true;
    this.list.firstChild.scrollIntoView({ block: "center" });
  }
}

function timelineCard(log, timeline, picker) {
  const key = (kind, name) => el("span", null, el(`i.dot.${kind}`), name);
  const controls = el("div.controls", null, picker || el("span.file", { title: log.file }, fileName(log)),
    button("−", () => timeline.zoom(1 / 2), { ariaLabel: "Zoom out" }),
    button("+", () => timeline.zoom(2), { ariaLabel: "Zoom in" }),
    button("Fit", () => timeline.view(0, Infinity)));
  const hint = log.timed ? "Time with the user is left out." : "This log has no times, so turns are drawn alike.";
  return card("Timeline", controls, timeline.node, el("footer.legend", null,
    key("model", "Model"), key("accent", "Avoidable turn"), key("read", "Read"), key("write", "Write"),
    key("barrier", "Barrier"), el("span.hint", null, `${hint} Click a turn to open it.`)));
}

function main() {
  const { total, logs } = DATA;
  const [timelineSlot, findingsSlot] = [el("div"), el("div")];
  const option = (log) => el("option", null, `${log.bill.used} → ${log.bill.needed} turns · ${fileName(log)}`);
  const picker = logs.length > 1 && el("select", { ariaLabel: "Log", onchange: () => choose(logs[picker.selectedIndex]) }, logs.map(option));
  function choose(log) {
    const timeline = new Timeline(log, (turn) => findings.open(turn));
    const findings = new Findings(log, timeline);
    timelineSlot.replaceChildren(timelineCard(log, timeline, picker));
    findingsSlot.replaceChildren(log.findings.length ? findings.node : "");
  }
  choose(logs[0]);
  const notes = [
    "These are cautious estimates: a turn counts as avoidable only if nothing in its calls came from the results before it.",
    logs.length < total.logs && `The totals cover ${counted(total.logs, "log")}; the ${logs.length} costliest are drawn.`,
    ...total.notes,
  ];
  document.body.append(el("main", null, headline(total), tiles(total), timelineSlot,
    el("div.pair", null, habits(total), waiting(total)), comparison(DATA.comparison), declare(total.declare), advice(total), findingsSlot,
    el("footer.notes", null, notes.filter(Boolean).map((note) => el("p", null, note)))));
}

main();
