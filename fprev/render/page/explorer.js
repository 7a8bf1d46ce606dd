// Unfolds the parts of a spec (docs/spec-format.md) on demand. Nothing from a spec is ever set as HTML.
"use strict";

const MOST_ROWS = 16;
const BIAS_STEP = -1;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// The number of terms, and the lowest and highest offset among them.
function joined(spans) {
  return spans.reduce((a, b) => ({ size: a.size + b.size, low: Math.min(a.low, b.low), high: Math.max(a.high, b.high) }));
}

const shifted = (span, by) => ({ size: span.size, low: span.low + by, high: span.high + by });

class Tree {
  constructor(side, number, explain) {
    Object.assign(this, side.classes[number], { side, explain });
    for (const part of this.parts)
      part.span = part.then ? joined([this.placed(part.start), this.measure(part.then)]) : { size: 1, low: 0, high: 0 };
    this.whole = [this.parts.length - 1, 0];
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
    const reveal = (term) => {
      fill();
      box.open = true;
      return [...inside.children].find((view) => view.holds(term)).reveal(term);
    };
    return Object.assign(box, { holds, reveal });
  }

  // What leads a foldable view goes into its summary, so that each level is indented by little.
  row(lead, view) {
    if (view.tagName !== "DETAILS") return Object.assign(element("div", { className: "row" }, lead, view), { holds: view.holds, reveal: view.reveal });
    view.firstChild.prepend(lead);
    return Object.assign(view, { className: "row" });
  }

  button(text, className, lines) {
    return element("button", { type: "button", className, onclick: () => this.explain(lines) }, text);
  }

  partView([index, offset], base) {
    const part = this.parts[index], at = base + offset;
    if (!part.then) {
      const name = part.leaf === BIAS_STEP ? "c" : this.side.products ? `x[${at}]*y[${at}]` : `x[${at}]`;
      const words = (part.leaf === BIAS_STEP ? this.bias : this.terms[part.leaf]) ?? "arithmetic unknown";
      const view = this.button(name, "term", [`term ${at}: ${words}`]);
      return Object.assign(view, { holds: (term) => term === at, reveal: () => view });
    }
    const label = `sum of ${counted(part.span.size, "term")}, ${at} to ${at + part.span.high}`;
    const first = () => this.row(element("span", { className: "first" }, "start"), this.partView(part.start, at));
    return this.foldable(label, () => [first(), ...this.itemViews(part.then, at)], (term) => this.holds([index, at], term));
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

  itemViews(items, base) {
    const holds = (term, from, to) => items.slice(from, to).some((item) => this.itemHolds(item, term - base));
    return this.inGroups(0, items.length, "steps", (i) => [this.itemView(items[i], base)], holds);
  }

  itemView(item, base) {
    if (item.add) {
      const [words, details] = this.additions[item.step] ?? ["arithmetic unknown", []];
      const adder = this.button(`+ ${words}`, "addition", [`${item.add.length + 1} inputs: the running sum, and what follows`, ...details]);
      const inputs = () => item.add.map((each) => this.partView(each, base));
      if (item.add.length === 1) return this.row(adder, ...inputs());
      const label = `${counted(item.add.length, "more input")}, all in this one step`;
      return this.row(adder, this.foldable(label, () => inputs().map((each) => this.row("", each)), (term) => this.itemHolds(item, term - base)));
    }
    const holds = (term, from, to) => this.itemHolds(item, term - base, from, to);
    const rounds = () => this.inGroups(0, item.repeat, "rounds", (turn) => this.itemViews(item.body, base + turn * item.stride), holds);
    const label = `${counted(item.repeat, "round")} in turn, stride ${item.stride}, ${base + item.span.low} to ${base + item.span.high}`;
    return this.foldable(label, rounds, holds);
  }
}

function sideView(side) {
  const box = element("div", { className: "tree" }), note = element("div", { className: "arithmetic" });
  const explain = (lines) => (note.textContent = lines.join("\n"));
  const show = (number) => {
    const tree = new Tree(side, number, explain);
    box.replaceChildren(tree.row("", tree.partView(tree.whole, 0)));
    box.querySelector("details")?.setAttribute("open", "");
    explain(["Click an addition or a term to see its arithmetic."]);
  };
  const options = side.classes.map((each, i) => element("option", { selected: i === side.shown }, `class ${i + 1}: ${each.where}`));
  const picker = element("select", { hidden: options.length < 2, ariaLabel: "Class of outputs", onchange: () => show(picker.selectedIndex) }, ...options);
  show(side.shown);

  function find(terms) {
    box.querySelectorAll(".found").forEach((each) => each.classList.remove("found"));
    const missing = terms.find((term) => !box.firstChild.holds(term));
    if (missing !== undefined) return explain([`There is no term ${missing}.`]);
    const views = terms.map((term) => box.firstChild.reveal(term));
    views.forEach((view) => view.classList.add("found"));
    views[0].scrollIntoView({ block: "nearest", inline: "nearest" });
    views[0].click();
  }
  return Object.assign(element("div", {}, element("b", {}, `${side.name} `), picker, box, note), { find });
}

for (const explorer of document.querySelectorAll(".explorer")) {
  const { trees, suggested } = JSON.parse(explorer.firstChild.textContent);
  const sides = trees.map(sideView);
  const field = element("input", { value: suggested.join(", "), required: true, pattern: "\\s*\\d+([,\\s]+\\d+)*\\s*", placeholder: "such as 3, 17" });
  const form = element("form", {}, element("label", {}, "Terms, by index ", field), element("button", {}, "Find"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sides.forEach((side) => side.find(field.value.match(/\d+/g).map(Number)));
  });
  explorer.append(element("h2", {}, "Explore"), form, element("div", { className: "sides" }, ...sides));
}
