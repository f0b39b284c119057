// Makes elements and formats values. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

// As in make("p", { className: "hint" }, "some text", anotherElement).
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

export function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// `choices` are pairs of a value and its label.
export function fillSelect(select, choices) {
  select.replaceChildren(
    ...choices.map(([value, label]) => make("option", { value }, shown(label))),
  );
}

// Spells out the characters that would be unseen, or would reorder the text around them.
export function escapeControls(text) {
  const code = (character) => character.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) => `\\u${code(character)}`);
}

// A name or a cell.
export function shown(value) {
  if (value === null || value === undefined) return "(missing)";
  return value === "" ? "(empty)" : escapeControls(String(value));
}

export function rounded(number, digits = 3) {
  const value = Number(number); // JSON spells an infinity as text.
  const options =
    Math.abs(value) < 10 ** digits
      ? { maximumSignificantDigits: digits }
      : { maximumFractionDigits: 0 };
  const isExtreme = value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15);
  return isExtreme ? value.toExponential(1) : value.toLocaleString("en", options);
}
