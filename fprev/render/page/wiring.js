// The terms of one output, from the strands of a wiring (fprev/model/README.md). The data is from wiring.py.

const ABSENT = -1;

const flatIndex = (index, shape) => index.reduce((sum, each, axis) => sum * shape[axis] + each, 0);

function unravelled(flat, shape) {
  const index = [];
  for (const size of shape.toReversed()) {
    index.unshift(flat % size);
    flat = Math.floor(flat / size);
  }
  return index;
}

// One line of each strand, such that their offsets add up to this output; or null.
function linesOf([strand, ...others], output) {
  if (!strand) return output === 0 ? [] : null;
  const bound = (pick) => others.reduce((sum, { outputs }) => sum + outputs.reduce((a, b) => pick(a, b)), 0);
  const least = bound(Math.min), most = bound(Math.max);
  for (const [line, offset] of strand.outputs.entries()) {
    const rest = output - offset;
    const lines = least <= rest && rest <= most && linesOf(others, rest);
    if (lines) return [line, ...lines];
  }
  return null;
}

class Terms {
  constructor(wiring, shape, index) {
    Object.assign(this, wiring, { index, lines: linesOf(wiring.strands, flatIndex(index, shape)) });
    this.widths = this.strands.map((strand) => strand.x[0].length);
    this.length = this.widths.reduce((a, b) => a * b);
  }

  // What each strand has for a leaf, in its table "x", "y" or "negated".
  entries(table, leaf) {
    return unravelled(leaf, this.widths).map((entry, i) => this.strands[i][table]?.[this.lines[i]][entry] ?? 0);
  }

  has(leaf) {
    return leaf >= this.length || !this.entries("x", leaf).includes(ABSENT);
  }

  element(role, parts) {
    const { name, shape } = this.inputs[role];
    return shape.length ? `${name}[${unravelled(parts.reduce((a, b) => a + b), shape).join(", ")}]` : name;
  }

  get bias() {
    return this.element("bias", this.strands.map((strand, i) => strand.bias?.[this.lines[i]] ?? 0));
  }

  // `template` is such as "x[#]*y[#]".
  name(template, leaf) {
    if (leaf >= this.length) return template;
    if (!this.has(leaf)) return `term ${leaf}`;
    const named = template.replace(/\b([xy])\[#\]/g, (_, role) => this.element(role, this.entries(role, leaf))).replaceAll("#", leaf);
    if (this.entries("negated", leaf).reduce((a, b) => a + b) % 2 === 0) return named;
    return named.startsWith("-") ? named.slice(1) : `-${named}`;
  }

  get leaves() {
    return [...Array(this.length).keys()].filter((leaf) => this.has(leaf));
  }

  // Text in which each element, such as x[0, 2, 1], is replaced by the terms that take it. Throws if none does.
  withTermsForElements(text) {
    return text.replace(/\b([a-z])\[([\d,\s]+)\]\s*\*?/g, (typed, name, digits) => {
      const index = digits.match(/\d+/g) ?? [], wanted = `${name}[${index.join(", ")}]`;
      // Otherwise it is a term by its number, as the outline writes it.
      if (!Object.values(this.inputs).some((each) => each.name === name && each.shape.length === index.length)) return typed;
      if (this.inputs.bias && wanted === this.bias) return " c ";
      const roles = ["x", "y"].filter((role) => this.inputs[role]?.name === name);
      const found = this.leaves.filter((leaf) => roles.some((role) => this.element(role, this.entries(role, leaf)) === wanted));
      if (!found.length) throw new RangeError(`${wanted} is in no term of this output.`);
      return ` ${found.join(" ")} `;
    });
  }
}
