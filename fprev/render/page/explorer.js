// The fields and pickers of a page, and what they change.

const MOST_MEETINGS = 3;
const LEAST_SCALE = 2 / 3;
const HINT = "Click an addition or a term to see its arithmetic.";

const listed = (words) => new Intl.ListFormat("en-GB").format(words);
const remember = (key, value) => history.replaceState({ ...history.state, [key]: value }, "");
const tuple = (index) => `(${index.join(", ")}${index.length === 1 ? "," : ""})`;

// A case of a survey has no size until it is opened, and so cannot be scrolled before.
function onceVisible(box, action) {
  const observer = new ResizeObserver(() => {
    if (!box.clientWidth) return;
    observer.disconnect();
    action();
  });
  observer.observe(box);
}

class Side {
  // `above` has a view of each class. `key` names this side in the browser's history.
  constructor(data, above, key) {
    Object.assign(this, data, { key, views: [...above.querySelectorAll(".view")] });
    const options = data.classes.map((each, i) => element("option", {}, `class ${i + 1}: ${each.where}`));
    // Left to itself, the browser would restore the picker on Back, and tell nobody.
    this.picker = element("select", { hidden: options.length < 2, ariaLabel: `Class of outputs ${data.name}`.trim() }, ...options);
    this.picker.setAttribute("autocomplete", "off");
    this.picker.addEventListener("change", () => this.pick(this.picker.selectedIndex));
    this.answer = element("p", { className: "answer", role: "status" });
    this.views[0].before(this.picker, this.answer);

    this.heading = element("h3");
    this.box = element("div", { className: "tree" });
    this.note = element("div", { className: "arithmetic", role: "status" });
    this.outline = element("pre", { className: "outline" });
    this.panel = element("div", { className: "panel" }, this.heading, this.box, this.note);
    this.element = element("div", {}, this.panel, element("h3", {}, "Outline"), this.outline);
    const remembered = history.state?.[key];
    this.show(remembered < options.length ? remembered : data.shown);
    onceVisible(this.box, () => this.scrollToChosen());
  }

  pick(number, output) {
    remember(this.key, number);
    this.show(number, output);
  }

  show(number, output = this.classes[number].at) {
    const data = this.classes[number].tree;
    this.picker.selectedIndex = number;
    this.views.forEach((view, i) => (view.hidden = i !== number));
    this.answer.textContent = this.name && number !== this.shown ? `The text at the top is about class ${this.shown + 1}.` : "";
    const terms = this.wiring && data ? new Terms(this.wiring, this.outputs.shape, output) : null;
    const ofTheOutput = terms && output.length && `output ${tuple(output)}`;
    this.heading.textContent = [this.name, this.classes.length > 1 && `class ${number + 1}`, ofTheOutput].filter(Boolean).join(", ");
    this.outline.replaceChildren(...(data?.outline ?? []).map((line) => element("span", {}, line)));
    this.tree = data && new Tree(data, (button) => this.choose(button), terms);
    this.box.replaceChildren();
    this.note.textContent = data ? HINT : "These outputs have no terms.";
    if (!data) return;
    this.box.append(this.tree.row("", this.tree.partView(this.tree.whole, 0)), ...(data.ending ? [this.tree.endingView()] : []));
    this.box.querySelector("details")?.unfold();
    if (this.typed) this.findTyped(this.typed);
    else if (this.terms.length) this.find(this.terms);
    else if (number === this.shown && this.atEnding) this.choose(this.box.querySelector(".ending"));
    this.scrollToChosen();
  }

  unmark(...names) {
    for (const name of names) this.box.querySelectorAll(`.${name}`).forEach((each) => each.classList.remove(name));
  }

  choose(button, lines = button.lines) {
    this.unmark("chosen");
    button.classList.add("chosen");
    this.note.textContent = lines.join("\n");
  }

  refuse(sentence) {
    this.unmark("found", "meeting", "chosen");
    this.note.textContent = sentence;
  }

  findTyped(text) {
    this.typed = text;
    if (!this.tree) return;
    try {
      text = this.tree.output?.withTermsForElements(text) ?? text;
    } catch (error) {
      return this.refuse(error.message);
    }
    const terms = parseTerms(text, this.tree.size, this.tree.bias);
    if (terms) this.find(terms);
    else this.refuse("Enter one term or several by their indices, such as 5 and 9, or x[5].");
    this.scrollToChosen();
  }

  find(terms) {
    const missing = terms.find((term) => term >= this.tree.size);
    if (missing !== undefined) return this.refuse(`There is no term ${grouped(missing)}: they run from 0 to ${grouped(this.tree.size - 1)}.`);
    this.unmark("found", "meeting");
    const views = terms.map((term) => this.box.firstChild.reveal(term)), rows = meetingRows(views);
    views.forEach((view) => view.classList.add("found"));
    rows.forEach((row) => row.adder.classList.add("meeting"));
    if (!rows.length) return this.choose(views[0]);
    const [first, ...later] = rows.slice(0, MOST_MEETINGS).map((row) => listed(views.filter((view) => isUnder(row, view)).map((view) => this.tree.numberOf(view.index))));
    const others = later.map((names, i) => `Terms ${names} meet in a sum of ${counted(rows[i + 1].adder.size, "term")}.`);
    this.choose(rows[0].adder, [`Terms ${first} meet in the highlighted addition.`, ...rows[0].adder.lines, ...others]);
  }

  // Within the tree's own box, so that the page stays where it is.
  scrollToChosen() {
    const chosen = this.box.querySelector(".chosen")?.getBoundingClientRect(), box = this.box.getBoundingClientRect();
    if (!chosen) return;
    const isHidden = chosen.left < box.left || chosen.right > box.right - 100;
    this.box.scrollBy(isHidden ? chosen.left - box.left - 40 : 0, chosen.top - box.top - box.height / 2);
  }

  findOutput(text) {
    const { shape } = this.outputs, index = parseOutput(text, shape.length);
    let answer = `Enter an index into the result, whose shape is ${tuple(shape)}.`;
    if (index?.some((each, axis) => each >= shape[axis])) {
      answer = `There is no output ${tuple(index)} in a result of shape ${tuple(shape)}.`;
    } else if (index) {
      const number = classOf(this.outputs, index), at = this.classes[number]?.at;
      if (number >= 0) this.pick(number, index);
      answer = number < 0 ? `Output ${tuple(index)} has no tree.` : `Output ${tuple(index)} is ${this.classes.length > 1 ? `in class ${number + 1}` : "shown below"}.`;
      const terms = number >= 0 && this.tree?.output, count = terms && terms.leaves.length;
      if (terms && count < terms.length) answer += ` It has ${grouped(count)} of the ${counted(terms.length, "term")} in the tree below; the others ${terms.gaps}.`;
      if (!this.wiring && at && tuple(at) !== tuple(index)) answer += ` It is shown by output ${tuple(at)}, whose terms may be other ones, or more.`;
    }
    this.answer.textContent = answer;
  }
}

// What was asked last is kept in the browser's history under `key`, and asked again on Back.
function fieldForm(className, key, label, button, properties, submit) {
  const field = element("input", { autocomplete: "off", required: true, ...properties });
  const form = element("form", { className }, element("label", {}, `${label} `, field), element("button", {}, button));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    remember(key, field.value);
    submit(field.value);
  });
  const asked = history.state?.[key];
  if (asked) submit((field.value = asked));
  return form;
}

document.querySelectorAll(".explorer").forEach((explorer, number) => {
  const above = explorer.querySelectorAll(".side");
  const sides = JSON.parse(explorer.firstChild.textContent).map((data, i) => new Side(data, above[i], `class-${number}-${i}`));
  const varied = sides.find(({ outputs, wiring }) => new Set(outputs.table.flat()).size > 1 || (wiring && outputs.shape.length));
  const forms = [];
  if (varied) {
    const key = `output-${number}`, placeholder = `such as ${varied.outputs.shape.map((size) => size - 1).join(", ")}`;
    const form = fieldForm("output", key, "Output", "Show it", { placeholder }, (text) => sides.forEach((side) => side.findOutput(text)));
    for (const { picker } of sides)
      picker.addEventListener("change", () => {
        form.reset();
        remember(key, "");
      });
    // With one class, an output changes nothing but the tree, so its field stands beside that.
    if (sides.some(({ classes }) => classes.length > 1)) explorer.prepend(form);
    else forms.push(form, ...sides.map((side) => side.answer));
  }
  const [{ terms: opening, tree }] = sides;
  const properties = { value: opening.map((term) => (term === tree?.bias ? "c" : term)).join(", "), placeholder: "such as 5 and 9" };
  const terms = fieldForm("terms", `terms-${number}`, "Terms", "Find", properties, (text) => sides.forEach((side) => side.findTyped(text)));
  terms.addEventListener("submit", () => sides[0].panel.scrollIntoView({ block: "nearest" }));
  explorer.append(element("h2", {}, "Explore"), ...forms, terms, element("div", { className: "sides" }, ...sides.map((side) => side.element)));
});

// Several rows may lead to one case, whose link must lead back to the one that was left.
for (const link of document.querySelectorAll('.records a[href^="#case-"]'))
  link.addEventListener("click", () => (document.querySelector(`${link.hash} .back`).hash = link.closest("tr").id));

// A picture shrinks only while its text can be read. Then it scrolls in its frame, from the middle.
for (const frame of document.querySelectorAll(".picture")) {
  frame.firstChild.style.minWidth = `${LEAST_SCALE * frame.firstChild.getAttribute("width")}px`;
  onceVisible(frame, () => (frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2));
}
