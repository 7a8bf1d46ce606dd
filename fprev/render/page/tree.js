// Unfolds the parts of a spec (fprev/model/README.md) on demand. Nothing from a spec is ever set as HTML.

const MOST_ROWS = 16;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const grouped = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

// The number of terms, and the lowest and highest offset among them.
function joined(spans) {
  return spans.reduce((a, b) => ({ size: a.size + b.size, low: Math.min(a.low, b.low), high: Math.max(a.high, b.high) }));
}

const shifted = (span, by) => ({ size: span.size, low: span.low + by, high: span.high + by });

class Tree {
  // `data` is from explorer.py, and `choose` is called with a button that is clicked. `output` is its Terms, if known.
  constructor(data, choose, output) {
    Object.assign(this, data, { choose, output });
    for (const part of this.parts)
      part.span = part.then ? joined([this.placed(part.start), this.measure(part.then)]) : { size: 1, low: 0, high: 0 };
    this.whole = [this.parts.length - 1, 0];
    this.size = this.parts.at(-1).span.size;
  }

  placed([part, offset]) {
    return shifted(this.parts[part].span, offset);
  }

  measure(items) {
    for (const item of items) {
      item.round = item.add ? joined(item.add.map((each) => this.placed(each))) : this.measure(item.body);
      item.span = item.add ? item.round : this.rounds(item, 0, item.repeat);
    }
    return joined(items.map((item) => item.span));
  }

  rounds(item, from, to) {
    const ends = joined([from, to - 1].map((turn) => shifted(item.round, turn * item.stride)));
    return { ...ends, size: item.round.size * (to - from) };
  }

  // Spans overlap where lanes interleave, so a span only rules a term out.
  holds([index, offset], term) {
    const part = this.parts[index], own = term - offset;
    if (own < part.span.low || own > part.span.high) return false;
    return !part.then || this.holds(part.start, own) || part.then.some((item) => this.itemHolds(item, own));
  }

  itemHolds(item, term, from = 0, to = item.repeat) {
    if (item.add) return item.add.some((each) => this.holds(each, term));
    const [a, b] = [item.round.low, item.round.high].map((end) => (term - end) / item.stride);
    for (let turn = Math.max(from, Math.ceil(Math.min(a, b))); turn < to && turn <= Math.max(a, b); turn++)
      if (item.body.some((each) => this.itemHolds(each, term - turn * item.stride))) return true;
    return false;
  }

  // Each view is an element. It has holds(term), and reveal(term), which unfolds it and gives the term's own view.
  foldable(label, makeViews, holds) {
    const inside = element("div"), box = element("details", {}, element("summary", {}, label), inside);
    const fill = () => inside.childElementCount || inside.append(...makeViews());
    box.addEventListener("toggle", fill);
    const unfold = () => {
      fill();
      box.open = true;
    };
    const reveal = (term) => {
      unfold();
      return [...inside.children].find((view) => view.holds(term)).reveal(term);
    };
    return Object.assign(box, { holds, reveal, unfold });
  }

  // What leads a foldable view goes into its summary, so that each level is indented by little.
  row(lead, view) {
    if (view.tagName !== "DETAILS") return Object.assign(element("div", { className: "row" }, lead, view), { holds: view.holds, reveal: view.reveal });
    view.firstChild.prepend(lead);
    view.classList.add("row");
    return view;
  }

  button(text, className, lines) {
    const made = element("button", { type: "button", className, lines, onclick: () => this.choose(made) }, text);
    return made;
  }

  // A term by its name, and a sum by its size.
  nameOf([index, offset], base) {
    const part = this.parts[index];
    if (part.then) return `a sum of ${counted(part.span.size, "term")}`;
    const { name } = this.terms[part.leaf];
    return this.output ? this.output.name(name, base + offset) : name.replaceAll("#", base + offset);
  }

  // What a term is called in a sentence.
  numberOf(term) {
    return term === this.bias ? "c" : grouped(term);
  }

  noteOn(term, words) {
    if (term === this.bias) return `c, the bias${this.output ? ` ${this.output.bias}` : ""}: ${words}`;
    return `term ${grouped(term)}: ${this.output?.has(term) === false ? `this output lacks it; such terms ${this.output.gaps}` : words}`;
  }

  partView([index, offset], base) {
    const part = this.parts[index], at = base + offset;
    if (!part.then) {
      const { words, fused } = this.terms[part.leaf];
      const view = this.button(this.nameOf([index, offset], base), fused ? "term fused" : "term", [this.noteOn(at, words)]);
      view.classList.toggle("absent", this.output?.has(at) === false);
      return Object.assign(view, { index: at, holds: (term) => term === at, reveal: () => view });
    }
    const last = at + part.span.high;
    const label = `sum of ${counted(part.span.size, "term")}, ${last === this.bias ? `from ${at}, and with the bias c` : `${at} to ${last}`}`;
    const first = () => this.row(element("span", { className: "first" }, "start"), this.partView(part.start, at));
    const running = { size: this.parts[part.start[0]].span.size, start: part.start, base: at };
    const view = this.foldable(label, () => [first(), ...this.itemViews(part.then, at, running)], (term) => this.holds([index, at], term));
    view.classList.add("part");
    return view;
  }

  endingView() {
    const { words, details } = this.ending;
    return this.row("", this.button(`= ${words}`, "ending", [`After the last addition: ${words}.`, ...details]));
  }

  // Long lists are cut into groups, so that no unfolding adds more than a screenful.
  inGroups(from, to, noun, single, holds) {
    let size = 1;
    while (to - from > size * MOST_ROWS) size *= 10;
    const views = [];
    for (let start = from; start < to; start += size) {
      const end = Math.min(start + size, to), more = () => this.inGroups(start, end, noun, single, holds);
      views.push(...(size === 1 ? single(start) : [this.foldable(`${noun} ${start + 1} to ${end}`, more, (term) => holds(term, start, end))]));
    }
    return views;
  }

  // `running` is the sum before these items: its size, and the part that it started as.
  itemViews(items, base, running) {
    const holds = (term, from, to) => items.slice(from, to).some((item) => this.itemHolds(item, term - base));
    const before = [running.size];
    for (const item of items) before.push(before.at(-1) + item.span.size);
    return this.inGroups(0, items.length, "steps", (i) => [this.itemView(items[i], base, { ...running, size: before[i] })], holds);
  }

  itemView(item, base, running) {
    if (item.add) {
      const adder = this.adder(item, base, running);
      const inputs = () => item.add.map((each) => this.partView(each, base));
      const label = `${counted(item.add.length, "more input")}, all in this one step`;
      const several = () => this.foldable(label, () => inputs().map((each) => this.row("", each)), (term) => this.itemHolds(item, term - base));
      return Object.assign(this.row(adder, item.add.length === 1 ? inputs()[0] : several()), { adder });
    }
    const holds = (term, from, to) => this.itemHolds(item, term - base, from, to);
    const round = (turn) => this.itemViews(item.body, base + turn * item.stride, { ...running, size: running.size + turn * item.round.size });
    const label = `${counted(item.repeat, "round")} in turn, stride ${item.stride}, ${base + item.span.low} to ${base + item.span.high}`;
    return this.foldable(label, () => this.inGroups(0, item.repeat, "rounds", round, holds), holds);
  }

  adder(item, base, running) {
    const { words, details, unit } = this.additions[item.step];
    const isFused = ([index]) => this.terms[this.parts[index].leaf]?.fused;
    const isFirst = running.size === 1, isUnit = unit || item.add.length > 1;
    const isFma = !isUnit && (isFused(item.add[0]) || (isFirst && isFused(running.start)));
    const ours = isFirst ? this.nameOf(running.start, running.base) : `the running sum of ${counted(running.size, "term")}`;
    const theirs = item.add.length === 1 ? this.nameOf(item.add[0], base) : `${grouped(item.add.length)} more`;
    const size = running.size + item.span.size;
    const what = isUnit ? `One step of ${item.add.length + 1} inputs` : isFma ? "A fused multiply-add" : "An addition";
    const lines = [`${what}: ${ours} and ${theirs} give a sum of ${counted(size, "term")}.`, `arithmetic: ${words}`, ...details];
    if (isFma) lines.push("the product is not rounded before it is added");
    const className = isUnit ? "addition unit" : isFma ? "addition fma" : "addition";
    return Object.assign(this.button(`+ ${isFma ? "FMA, " : ""}${words}`, className, lines), { size });
  }
}

const precedes = (a, b) => Boolean(a.compareDocumentPosition(b) & Node.DOCUMENT_POSITION_FOLLOWING);
const partAround = (view) => view.parentElement.closest(".part");

// The rows of the additions in which any of these unfolded terms meet, the smallest sum first.
function meetingRows(views) {
  const inOrder = [...views].sort((a, b) => (precedes(a, b) ? -1 : 1));
  const rows = inOrder.slice(1).map((later, i) => {
    let row = later.closest(".row");
    while (!(row.adder && partAround(row).contains(inOrder[i]))) row = row.parentElement.closest(".row");
    return row;
  });
  return [...new Set(rows)].sort((a, b) => a.adder.size - b.adder.size);
}

// Whether a term is in the sum that a row's addition gives.
const isUnder = (row, view) => row.contains(view) || (partAround(row).contains(view) && precedes(view, row));
