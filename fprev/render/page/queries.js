// Reads what people type into the two fields.

const GROUPED = /^[1-9]\d{0,2}(,\d{3})+$/;
const wholeNumber = (digits) => Number(digits.replaceAll(",", ""));

// "777,777" is one term. But "100,200" is two, if there are too few terms for it to be one.
function commaNumbers(word, count) {
  const pieces = word.split(",");
  const mayBeList = new Set(pieces).size === pieces.length && pieces.every((each) => !/^0\d/.test(each));
  return GROUPED.test(word) && (wholeNumber(word) < count || !mayBeList) ? [wholeNumber(word)] : pieces.map(Number);
}

// Distinct indices, or null if the text is no list of terms. `bias` is the index that "c" stands for, or null.
function parseTerms(text, count, bias) {
  const words = text
    .toLowerCase()
    .replace(/x\[([\d,]+)\]\s*\*\s*y\[\1\]/g, "x[$1]")
    .replace(/\b[xydt]\[(\d+|[1-9]\d{0,2}(?:,\d{3})+)\](\^\d+)?/g, (_, digits) => ` ${wholeNumber(digits)} `)
    .replace(/\bc\b/g, (letter) => (bias === null ? letter : ` ${bias} `))
    .split(/\b(?:and|terms?)\b|[\s&+;()|]|,(?!\d)|(?<!\d),/)
    .filter(Boolean);
  if (!words.length || !words.every((word) => /^\d+(,\d+)*$/.test(word))) return null;
  return [...new Set(words.flatMap((word) => commaNumbers(word, count)))];
}

// An index into a result with so many axes, as "3, 17", "(3, 17)" or "out[3][17]"; or null.
function parseOutput(text, axes) {
  const inside = text.trim().replace(/^[a-z]+\s*/i, "").replace(/[()[\]]/g, " ").trim();
  if (!/^\d[\d,\s]*$/.test(inside)) return null;
  const plain = inside.match(/\d+/g);
  const grouped = inside.split(/,?\s+|,$/).filter(Boolean);
  if (plain.length === axes) return plain.map(Number);
  const isGrouped = grouped.length === axes && grouped.every((each) => /^\d+$/.test(each) || GROUPED.test(each));
  return isGrouped ? grouped.map(wholeNumber) : null;
}

// The number of an output's class, which is negative if it has no tree. The map is from explorer.py.
function classOf({ shape, columns, kinds, table }, index) {
  const flat = flatIndex(index, shape);
  const [row, column] = [Math.floor(flat / columns), flat % columns].map((line, direction) => {
    const holds = ([start, stop, step]) => start <= line && line < stop && (line - start) % step === 0;
    return kinds[direction].findIndex((ranges) => ranges.some(holds));
  });
  return table[row][column];
}
