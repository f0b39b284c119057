// The form that asks for recourse, and its answers.
import { predictionName } from "./answers.js";
import { byId, fillSelect, make, rounded, shown } from "./dom.js";
import { holdsNumbers } from "./form.js";

const DIRECTIONS = [
  ["", "either way"],
  ["DIRECTION_UP", "only up"],
  ["DIRECTION_DOWN", "only down"],
];

// Each has a label, and either the class to reach or the field that takes a number.
function goalsOf(model) {
  const bounds = (field, words, more) => [
    { label: `a ${words} of at least`, field: `min${field}`, more },
    { label: `a ${words} of at most`, field: `max${field}`, more },
  ];
  const outputs = Array.from({ length: Math.min(model.outputs, 100) }, (_, output) => output);
  return [
    ...(model.classes ?? []).map((to) => ({ label: `the decision “${to}”`, to })),
    ...(model.points ? bounds("Score", "score") : []),
    ...outputs.flatMap((output) =>
      bounds("Prediction", predictionName(model, output), model.outputs > 1 && { output }),
    ),
  ];
}

export class RecourseForm {
  #goals;
  #choices = new Map();
  #goalWasChosen = false;

  constructor(model, onEdit) {
    this.#goals = goalsOf(model);
    fillSelect(
      byId("goal"),
      this.#goals.map(({ label }, i) => [i, label]),
    );
    byId("goal-number").value = "";
    byId("goal-number").hidden = !this.#goals[0].field;
    byId("recourse").onchange = ({ target }) => {
      this.#goalWasChosen ||= target === byId("goal");
      byId("goal-number").hidden = !this.#goal.field;
      onEdit();
    };
    const policy = model.recourse && (model.recourse.vary ?? {});
    const allowed = model.columns.filter(({ name }) => !policy || Object.hasOwn(policy, name));
    const lines = allowed.map((column, i) => {
      const box = make("input", { type: "checkbox", checked: Boolean(policy) });
      const fixed = DIRECTIONS.find(([value]) => value === policy?.[column.name].direction);
      const direction = make("select", {
        hidden: !holdsNumbers(column),
        ariaLabel: `Direction of ${shown(column.name)}`,
      });
      fillSelect(
        direction,
        DIRECTIONS.filter(([value]) => !fixed || value === fixed[0]),
      );
      const note = make("p", { id: `vary-note-${i}`, className: "note error" });
      box.setAttribute("aria-describedby", note.id);
      this.#choices.set(column.name, { box, direction, note });
      return make("div", {}, make("label", {}, box, shown(column.name)), direction, note);
    });
    byId("vary").replaceChildren(
      ...(lines.length ? lines : ["The model’s owner lets nothing change."]),
    );
  }

  get #goal() {
    return this.#goals[byId("goal").selectedIndex];
  }

  // Until someone chooses a goal, it is a decision other than the row's own.
  suggestOtherThan(decision) {
    if (this.#goalWasChosen || this.#goal.to !== decision || decision === undefined) return;
    byId("goal").selectedIndex = Math.max(
      this.#goals.findIndex(({ to }) => to !== undefined && to !== decision),
      0,
    );
  }

  // What the form lacks, or nothing.
  get problem() {
    const text = byId("goal-number").value.trim();
    if (this.#goal.field && (text === "" || !Number.isFinite(Number(text))))
      return "Give the goal as a number.";
    return this.request.vary.length ? "" : "Tick the columns that may change.";
  }

  get request() {
    const { to, field, more } = this.#goal;
    const ticked = [...this.#choices].filter(([, { box }]) => box.checked);
    const limits = ticked
      .filter(([, { direction }]) => direction.value)
      .map(([name, { direction }]) => [name, { direction: direction.value }]);
    return {
      ...(field ? { [field]: Number(byId("goal-number").value), ...more } : { to }),
      vary: ticked.map(([name]) => name),
      ...(limits.length > 0 && { limits: Object.fromEntries(limits) }),
    };
  }

  // An empty message clears the last.
  showError(message, column) {
    for (const [name, { note }] of this.#choices) note.textContent = name === column ? message : "";
    byId("recourse-error").textContent = this.#choices.has(column) ? "" : message;
  }
}

export function drawWays(model, best, output, onApply) {
  if (!best.changes) {
    return [
      make(
        "p",
        {},
        best.proven
          ? "No change to these columns reaches the goal. That is proven."
          : "No change was found in time. One may still exist.",
      ),
    ];
  }
  if (Object.keys(best.changes).length === 0)
    return [make("p", {}, "The row is at the goal already.")];
  const items = [best, ...(best.alternatives ?? [])].map((way) => {
    const changed = model.columns.filter(({ name }) => Object.hasOwn(way.changes, name));
    const lines = changed.map(({ name }) =>
      make(
        "p",
        {},
        `${shown(name)}: ${shown(way.before[name])} → `,
        make("b", {}, shown(way.changes[name])),
      ),
    );
    const standing =
      way !== best
        ? "Another way"
        : way.proven
          ? "Proven the cheapest"
          : "The cheapest found in time";
    const gives = model.points
      ? `score ${rounded(way.score, 4)}`
      : `${predictionName(model, output)} ${rounded(way.prediction[output], 4)}`;
    const summary = make(
      "p",
      { className: "hint" },
      `${standing}. Cost ${rounded(way.cost)}; ${gives}.`,
    );
    return make(
      "li",
      {},
      make("div", {}, ...lines, summary),
      make("button", { type: "button", onclick: () => onApply(way.changes) }, "Try it"),
    );
  });
  return [
    make("ol", { className: "ways" }, ...items),
    make(
      "p",
      { className: "hint" },
      "This describes the model. It promises nothing about the world.",
    ),
  ];
}
