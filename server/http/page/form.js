// The form for one row, made from a model's columns.
import { byId, fillSelect, make, shown } from "./dom.js";

const MOST_OPTIONS = 500; // A column with more categories is typed in.

function categoriesOf(column) {
  const { texts, integers, reals, booleans } = column.vocabulary ?? {};
  return (
    texts ??
    integers ??
    reals ??
    booleans ??
    (column.type === "VALUE_TYPE_BOOLEAN" ? [false, true] : null)
  );
}

export const holdsNumbers = (column) =>
  !categoriesOf(column) && ["KIND_NUMBER", "KIND_DATE"].includes(column.kind);

function selectField(column, categories) {
  const values = [null, ...categories];
  const input = make("select");
  fillSelect(input, [...values.entries()]);
  const isText = Boolean(column.vocabulary?.texts);
  const equals = (a, b) =>
    a !== null && (String(a) === String(b) || (!isText && Number(a) === Number(b)));
  return {
    input,
    get: () => values[input.selectedIndex],
    set(value) {
      const exact = values.findIndex((each) => each !== null && String(each) === String(value));
      input.selectedIndex =
        value === null
          ? 0
          : exact >= 0
            ? exact
            : Math.max(
                values.findIndex((each) => equals(each, value)),
                0,
              );
    },
  };
}

// Whatever is not plainly a number goes as it was typed, for the server to read or to refuse.
function textField(column) {
  const input = make("input", { placeholder: "(missing)", autocomplete: "off", spellcheck: false });
  const isNumber = column.kind === "KIND_NUMBER";
  return {
    input,
    get() {
      const text = input.value;
      if (text === "") return null;
      return isNumber && /^-?\d{1,15}(\.\d+)?$/.test(text) ? Number(text) : text;
    },
    set(value) {
      // An example's date is 0 if the model tells nothing of one, and today is a better start.
      const isSeconds = column.kind === "KIND_DATE" && typeof value === "number";
      input.value = isSeconds
        ? new Date(value * 1000 || Date.now()).toISOString().slice(0, 10)
        : (value ?? "");
    },
  };
}

export class RowForm {
  #fields = new Map();

  constructor(model, onEdit, onPick) {
    const lines = model.columns.map((column, i) => {
      const categories = categoriesOf(column);
      const field =
        categories && categories.length <= MOST_OPTIONS
          ? selectField(column, categories)
          : textField(column);
      field.note = make("p", { id: `note-${i}`, className: "note" });
      field.name = make(
        "button",
        { id: `name-${i}`, type: "button", className: "name", onclick: () => onPick(column.name) },
        shown(column.name),
      );
      field.input.setAttribute("aria-labelledby", field.name.id);
      field.input.setAttribute("aria-describedby", field.note.id);
      field.input.addEventListener(field.input.tagName === "SELECT" ? "change" : "input", onEdit);
      this.#fields.set(column.name, field);
      return make("div", { className: "field" }, field.name, field.input, field.note);
    });
    byId("fields").replaceChildren(...lines);
  }

  get record() {
    return Object.fromEntries([...this.#fields].map(([name, field]) => [name, field.get()]));
  }

  set(cells) {
    for (const [name, value] of Object.entries(cells)) this.#fields.get(name)?.set(value);
  }

  markPicked(column) {
    for (const [name, field] of this.#fields) field.name.ariaPressed = name === column;
  }

  // Replaces all the notes. Each is [column, text, isError]. Returns false if one has no field.
  showNotes(notes) {
    for (const { note, input } of this.#fields.values()) {
      note.textContent = "";
      input.ariaInvalid = null;
    }
    return notes.every(([column, text, isError]) => {
      const field = this.#fields.get(column);
      if (!field) return false;
      field.note.textContent = text;
      field.note.className = isError ? "note error" : "note";
      field.input.ariaInvalid = isError;
      return true;
    });
  }
}
