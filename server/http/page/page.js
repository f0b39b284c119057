// Chooses a model, and keeps the page's answers in step with its form.
import { drawDecision, drawReasons, drawWaterfall, outputName } from "./answers.js";
import { asCurl, CallError, call, cancel, pathOf, useToken } from "./api.js";
import { drawCurve } from "./curve.js";
import { byId, fillSelect, make } from "./dom.js";
import { holdsNumbers, RowForm } from "./form.js";
import { drawWays, RecourseForm } from "./recourse.js";

const MOST_COLUMNS = 2000;
const FLAGS = {
  KIND_MISSING: "it is missing",
  KIND_UNSEEN: "training never saw it",
  KIND_OUT_OF_RANGE: "it is out of range",
};

let versions = []; // All that the server serves.
let model;
let form;
let recourseForm;
let picked; // The column whose curve is shown.
let output = 0;

const show = (id, elements) => byId(id).replaceChildren(...elements);
// A message starts with its place, which the page shows by where it puts the rest.
const causeOf = (error) => error.message.replace(/^(row 1, )?column ".*?": /, "");

// Returns a handler of failed calls. A mistake in this page is left to be reported as one.
function onFailure(handle) {
  return (error) => {
    if (!(error instanceof CallError)) throw error;
    if (error.status !== 401) return handle(error);
    byId("sign-in").hidden = false;
    byId("main").hidden = true;
    byId("trouble").textContent = byId("token").value
      ? error.message
      : "This server needs a token.";
    byId("token").focus();
  };
}

const showTrouble = onFailure((error) => {
  byId("main").hidden = true;
  byId("trouble").textContent = error.message;
});
const showInstead = (id) =>
  onFailure((error) => show(id, [make("p", { className: "hint" }, causeOf(error))]));

// Each call that the page makes about the row, as its path and body.
function requestFor(purpose) {
  const [verb, fields] = {
    explain: [model.baseline ? ":explain" : ":predict", {}],
    reasons: [
      ":explain",
      { reasons: !model.classes && model.outputs > 1 ? { outcome: String(output) } : {} },
    ],
    curve: [":whatIf", { vary: [picked] }],
    recourse: [":recourse", recourseForm.request],
  }[purpose];
  return [
    pathOf(`${model.id.name}:${model.id.version}`, verb),
    { records: [form.record], ...fields },
  ];
}

const ask = (purpose) => call(purpose, ...requestFor(purpose));

function showCurl() {
  byId("curl").textContent = asCurl(...requestFor(byId("call").value));
  byId("copied").textContent = "";
}

function showCurve() {
  form.markPicked(picked);
  showCurl();
  ask("curve").then(
    (reply) =>
      show(
        "curve",
        drawCurve(model, reply.results[0].curves[0], output, byId("curve").clientWidth),
      ),
    showInstead("curve"),
  );
}

function pick(column) {
  picked = column;
  showCurve();
  byId("what-if").scrollIntoView({ block: "nearest" });
}

function forgetWays() {
  cancel("recourse");
  show("ways", []);
  recourseForm.showError("");
  showCurl();
}

function showAnswer(reply) {
  const [result] = reply.results;
  form.showNotes(
    (reply.problems ?? []).map(({ column, kind }) => [
      column,
      `Flagged, since ${FLAGS[kind]}.`,
      false,
    ]),
  );
  const chosen = Number(byId("output").value);
  output = chosen >= 0 ? chosen : Math.max(model.classes.indexOf(result.predictedClass), 0);
  byId("answers").hidden = false;
  show("decision", drawDecision(model, result, output));
  recourseForm.suggestOtherThan(result.predictedClass);
  show(
    "waterfall",
    model.baseline
      ? drawWaterfall(model, reply, output, form.record, pick)
      : ["This model cannot be explained."],
  );
  if (model.baseline) {
    ask("reasons").then(
      ({ results }) => show("reasons", drawReasons(model, results[0].reasons)),
      showInstead("reasons"),
    );
  }
  showCurve();
}

// No answer to an earlier row may stay beside one that has none.
function showRefusal(error) {
  const isBesideField = form.showNotes([[error.column, causeOf(error), true]]);
  const words = isBesideField
    ? "There is no answer until the marked value is mended."
    : error.message;
  show("decision", [make("p", { className: "error" }, words)]);
  byId("answers").hidden = true;
}

function update() {
  for (const purpose of ["reasons", "curve"]) cancel(purpose);
  forgetWays();
  ask("explain").then(showAnswer, onFailure(showRefusal));
}

function findRecourse(event) {
  event.preventDefault();
  byId("call").value = "recourse";
  forgetWays();
  if (recourseForm.problem) return recourseForm.showError(recourseForm.problem);
  show("ways", [make("p", { className: "hint" }, "Searching…")]);
  const apply = (changes) => {
    form.set(changes);
    byId("goal").focus({ preventScroll: true });
    update();
  };
  const { to, output: asked = output } = recourseForm.request;
  const about = to !== undefined && model.outputs > 1 ? model.classes.indexOf(to) : asked;
  ask("recourse").then(
    (reply) => show("ways", drawWays(model, reply.results[0], about, apply)),
    onFailure((error) => {
      show("ways", []);
      recourseForm.showError(causeOf(error), error.column);
    }),
  );
}

// Another version of the same model keeps the row, so that the two can be compared.
function showModel({ model: described }) {
  for (const purpose of ["explain", "reasons", "curve", "recourse"]) cancel(purpose);
  const isTooWide = described.columns.length > MOST_COLUMNS;
  byId("main").hidden = isTooWide;
  byId("trouble").textContent = isTooWide
    ? `This page takes models of at most ${MOST_COLUMNS} columns.`
    : "";
  if (isTooWide) return;
  const kept = model?.id.name === described.id.name ? form.record : {};
  model = described;
  form = new RowForm(model, update, pick);
  form.set({ ...model.exampleRequest?.records[0], ...kept });
  recourseForm = new RecourseForm(model, forgetWays);
  if (!Object.hasOwn(form.record, picked))
    picked = (model.columns.find(holdsNumbers) ?? model.columns[0]).name;
  const outputs = Array.from({ length: model.outputs }, (_, i) => [i, outputName(model, i)]);
  fillSelect(
    byId("output"),
    model.classes && model.outputs > 1 ? [[-1, "the decision"], ...outputs] : outputs,
  );
  byId("output-choice").hidden = model.outputs === 1;
  for (const id of ["decision", "waterfall", "reasons", "curve"]) show(id, []);
  update();
}

function openVersion() {
  call("model", pathOf(`${byId("model").value}:${byId("version").value}`)).then(
    showModel,
    showTrouble,
  );
}

// The version that callers get by default comes first.
function openModel() {
  const own = versions.filter((status) => status.model.name === byId("model").value).reverse();
  own.sort((a, b) => Boolean(a.heldBack) - Boolean(b.heldBack));
  const labelOf = (status) => [status.model.version, ...(status.labels ?? [])].join(", ");
  fillSelect(
    byId("version"),
    own.map((status) => [status.model.version, labelOf(status)]),
  );
  openVersion();
}

function listModels() {
  call("models", "understory/v1/models").then(({ models = [] }) => {
    versions = models.filter((status) => status.serving);
    const names = new Set(versions.map((status) => status.model.name));
    fillSelect(
      byId("model"),
      [...names].map((name) => [name, name]),
    );
    if (names.size > 0) return openModel();
    byId("trouble").textContent = "This server serves no model.";
  }, showTrouble);
}

// Browsers lend the clipboard only to HTTPS and to this machine.
async function copyCurl() {
  getSelection().selectAllChildren(byId("curl"));
  try {
    await navigator.clipboard.writeText(byId("curl").textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    byId("copied").textContent = "It is selected; press Ctrl-C.";
  }
}

fillSelect(
  byId("call"),
  ["explain", "reasons", "curve", "recourse"].map((purpose) => [purpose, purpose]),
);
byId("model").onchange = openModel;
byId("version").onchange = openVersion;
byId("output").onchange = update;
byId("call").onchange = showCurl;
byId("copy").onclick = copyCurl;
byId("recourse").onsubmit = findRecourse;
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value);
  listModels();
};
listModels();
