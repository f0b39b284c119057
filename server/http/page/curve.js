// Draws the prediction as one column varies: as steps for numbers, and as bars for categories.
import { barLine, predictionName } from "./answers.js";
import { make, makeSvg, rounded, shown } from "./dom.js";
import { holdsNumbers } from "./form.js";

const HEIGHT = 200;
const MARGIN = { left: 52, right: 14, top: 20, bottom: 24 };
const MOST_LINES = 200;
const DAY = 86400;
const FARTHEST = 1e30;

// About `count` round numbers from `low` to `high`.
function ticks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((each) => each * power * count >= high - low);
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, i) => (first + i) * step + 0,
  );
}

function padded(numbers, share) {
  const [low, high] = numbers.length ? [Math.min(...numbers), Math.max(...numbers)] : [0, 1];
  const room = (high - low) * share || Math.abs(low) * share || 1;
  return [low - room, high + room];
}

function roundedUp(value) {
  const unit = 10 ** Math.min(Math.floor(Math.log10(Math.abs(value) || 1)) - 5, 0);
  return Math.ceil(value / unit) * unit + 0;
}

// How a column's values lie on an axis. Dates are seconds since 1970. A step's edge is rounded up,
// so that the value which is shown lies within the step that it starts.
function scaleOf(column) {
  if (column.kind !== "KIND_DATE") {
    return { number: Number, label: (x) => rounded(x, 6), edge: (x) => rounded(roundedUp(x), 6) };
  }
  const label = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 10);
  return {
    number: (text) => Date.parse(/T.*\d$/.test(text) ? `${text}Z` : text) / 1000,
    label,
    edge: (seconds) => label(Math.ceil(seconds / DAY) * DAY),
  };
}

function drawSteps(curve, steps, scale, heightOf, threshold, width) {
  const own =
    curve.value === null ? [] : [scale.number(curve.value)].filter((at) => Math.abs(at) < FARTHEST);
  const ends = steps.flatMap((step) =>
    curve.onGrid ? [scale.number(step.value)] : [step.low, step.high],
  );
  const [left, right] = padded([...ends.filter(Number.isFinite), ...own], 0.06);
  const [bottom, top] = padded(
    [...steps.map(heightOf), ...threshold].filter(Number.isFinite),
    0.08,
  );
  const x = (value) =>
    MARGIN.left + ((value - left) / (right - left)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) =>
    MARGIN.top + ((top - value) / (top - bottom)) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const across = (value, kind) =>
    makeSvg("path", { class: kind, d: `M${x(left)} ${y(value)}H${x(right)}` });
  const text = (at, anchor, words) =>
    makeSvg("text", { x: at[0], y: at[1], "text-anchor": anchor }, words);

  // A gap between steps holds values that the model rejects. A grid's points are not joined.
  const path = steps.map((step, i) => {
    if (curve.onGrid) return `M${x(scale.number(step.value))} ${y(heightOf(step))}h0`;
    const joins = i > 0 && steps[i - 1].high === step.low;
    return `${joins ? "L" : "M"}${x(step.low ?? left)} ${y(heightOf(step))}H${x(step.high ?? right)}`;
  });
  return makeSvg(
    "svg",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      role: "img",
      "aria-label": "The curve, whose steps are listed below",
    },
    ...ticks(bottom, top, 5).flatMap((at) => [
      across(at, "grid"),
      text([MARGIN.left - 6, y(at) + 4], "end", rounded(at, 4)),
    ]),
    ...ticks(left, right, width / 90).map((at) =>
      text([x(at), HEIGHT - 6], "middle", scale.label(at)),
    ),
    ...threshold.flatMap((at) => [
      across(at, "guide"),
      text([x(left) + 4, y(at) - 5], "start", "threshold"),
    ]),
    ...own.flatMap((at) => [
      makeSvg("path", { class: "guide", d: `M${x(at)} ${y(top)}V${y(bottom)}` }),
      text([x(at), MARGIN.top - 6], "middle", "now"),
    ]),
    makeSvg("path", { class: curve.onGrid ? "points" : "steps", d: path.join("") }),
  );
}

function drawBars(curve, steps, labelOf, heightOf) {
  const heights = [0, ...steps.map(heightOf)];
  const [low, high] = [Math.min(...heights), Math.max(...heights)];
  const at = (value) => (value - low) / (high - low || 1);
  const lines = steps.slice(0, MOST_LINES).map((step) => {
    const isOwn = step.low === undefined && step.high === undefined && step.value === curve.value;
    const detail = [step.predictedClass && shown(step.predictedClass), isOwn && "(now)"]
      .filter(Boolean)
      .join(" ");
    return barLine(
      labelOf(step),
      detail,
      rounded(heightOf(step)),
      at(0),
      at(heightOf(step)),
      isOwn ? "own" : "size",
    );
  });
  const more =
    steps.length > MOST_LINES
      ? make("li", { className: "hint" }, `and ${steps.length - MOST_LINES} more`)
      : null;
  return make("ul", { className: "bars" }, ...lines, more);
}

export function drawCurve(model, curve, output, width) {
  const column = model.columns.find(({ name }) => name === curve.column);
  const steps = curve.steps ?? [];
  const heightOf = (step) => Number(step.prediction[output]);
  const exactness = curve.onGrid ? "It is known only at these points." : "It is exact.";
  const caption = make(
    "p",
    { className: "hint" },
    `The ${predictionName(model, output)} as `,
    make("b", {}, shown(curve.column)),
    ` alone varies. ${exactness}`,
  );
  if (!holdsNumbers(column)) {
    const highestFirst = steps.toSorted((a, b) => heightOf(b) - heightOf(a));
    return [caption, drawBars(curve, highestFirst, (step) => shown(step.value), heightOf)];
  }
  const scale = scaleOf(column);
  const labelOf = ({ value, low, high }) => {
    if (value === null || curve.onGrid) return shown(value);
    if (low === undefined) return high === undefined ? "any number" : `below ${scale.edge(high)}`;
    return high === undefined
      ? `${scale.edge(low)} and above`
      : `${scale.edge(low)} to below ${scale.edge(high)}`;
  };
  const threshold = model.threshold !== undefined && model.outputs === 1 ? [model.threshold] : [];
  const present = steps.filter((step) => step.value !== null);
  const table = make(
    "details",
    {},
    make("summary", {}, "All the steps"),
    drawBars(curve, steps, labelOf, heightOf),
  );
  return [caption, drawSteps(curve, present, scale, heightOf, threshold, width), table];
}
