// Shows a row's decision, its waterfall and its reasons.
import { make, rounded, shown } from "./dom.js";

const MOST_BARS = 9;

// A binary classifier's one output is about its second class.
export function outputName(model, output) {
  return model.classes ? model.classes[model.outputs === 1 ? 1 : output] : `output ${output}`;
}

function subjectOf(model, output) {
  return !model.classes && model.outputs === 1 ? "" : ` of “${shown(outputName(model, output))}”`;
}

export function predictionName(model, output) {
  return (model.probabilities ? "probability" : "prediction") + subjectOf(model, output);
}

export function drawDecision(model, result, output) {
  const figure = (value, label) =>
    make("p", {}, make("strong", {}, value), make("span", {}, label));
  return [
    model.classes && figure(shown(result.predictedClass ?? ""), "decision"),
    figure(rounded(result.prediction[output], 4), predictionName(model, output)),
    model.points && figure(rounded(result.score, 4), "score"),
  ].filter(Boolean);
}

// One line of a bar chart. `from` and `to` are shares of the width.
export function barLine(label, detail, number, from, to, kind) {
  const bar = make("span", { className: `bar ${kind}` });
  bar.style.left = `${100 * Math.min(from, to)}%`;
  bar.style.width = `${100 * Math.abs(to - from)}%`;
  const words = make(
    "span",
    { className: "words" },
    label,
    make("span", { className: "hint" }, detail),
  );
  return make(
    "li",
    {},
    words,
    make("span", { className: "number" }, number),
    make("span", { className: "track" }, bar),
  );
}

export function drawWaterfall(model, reply, output, record, onPick) {
  const [result] = reply.results;
  const parts = result.contributions.map(({ name, values }) => ({
    name,
    value: Number(values[output]),
  }));
  parts.sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  if (parts.length > MOST_BARS) {
    const rest = parts.splice(MOST_BARS - 1);
    parts.push({
      label: `${rest.length} others`,
      value: rest.reduce((sum, { value }) => sum + value, 0),
    });
  }
  const totals = [Number(result.baseline[output])];
  for (const { value } of parts) totals.push(totals.at(-1) + value);
  const [low, high] = [Math.min(...totals), Math.max(...totals)];
  const at = (total) => (total - low) / (high - low || 1);
  const mark = (label, total) => barLine(label, "", rounded(total), at(total), at(total), "mark");

  const lines = parts.map(({ name, label, value }, i) => {
    const isColumn = name !== undefined && Object.hasOwn(record, name);
    const words = isColumn
      ? make(
          "button",
          { type: "button", className: "name", onclick: () => onPick(name) },
          shown(name),
        )
      : (label ?? shown(name));
    const number = (value > 0 ? "+" : "") + rounded(value);
    return barLine(
      words,
      isColumn ? shown(record[name]) : "",
      number,
      at(totals[i]),
      at(totals[i + 1]),
      value > 0 ? "up" : "down",
    );
  });
  const inMargins = (reply.options.unit ?? "UNIT_MARGIN") === "UNIT_MARGIN";
  const scale = inMargins
    ? model.marginScale + subjectOf(model, output)
    : predictionName(model, output);
  const isBinary = model.classes && model.outputs === 1;
  const [lower, higher] = isBinary
    ? model.classes.map((name) => `toward “${shown(name)}”`)
    : ["lower", "higher"];
  return [
    make(
      "p",
      { className: "hint" },
      `How each column moves the ${scale}${reply.rescaled ? ", rescaled to add up" : ""}: `,
      make("span", { className: "down" }, `◀ ${lower}`),
      " or ",
      make("span", { className: "up" }, `${higher} ▶`),
    ),
    make(
      "ul",
      { className: "bars" },
      mark("a typical row", totals[0]),
      ...lines,
      mark("this row", totals.at(-1)),
    ),
  ];
}

export function drawReasons(model, { outcome, reasons = [] }) {
  const items = reasons.map(({ name, values = {}, code, text }) => {
    const cells = Object.entries(values).map(
      ([column, value]) => `${shown(column)} is ${shown(value)}`,
    );
    const words = text ? `${shown(text)} (${cells.join(", ")})` : cells.join(", ") || shown(name);
    return make("li", {}, code ? `${shown(code)}: ${words}` : words);
  });
  const title = model.classes ? `Reasons for “${shown(outcome)}”` : "Reasons for the prediction";
  return [
    make("h3", {}, title),
    items.length
      ? make("ol", {}, ...items)
      : make("p", { className: "hint" }, "No column counts that way."),
  ];
}
