// Calls the server's public API, and spells the same calls for curl.
import { escapeControls } from "./dom.js";

let token = ""; // It is never stored, and never shown.
const running = new Map();

export function useToken(text) {
  token = text.trim();
}

// It has the reply's `status`, and the `column` if it is about one.
export class CallError extends Error {}

// A model's path. `verb` is empty, or such as ":explain".
export function pathOf(model, verb = "") {
  return `understory/v1/models/${encodeURIComponent(model).replaceAll("%3A", ":")}${verb}`;
}

export function cancel(purpose) {
  running.get(purpose)?.abort();
}

const withoutEmptyLists = (_, value) => (Array.isArray(value) && !value.length ? undefined : value);

// Only the latest call for a purpose matters: an earlier one is cancelled, and never settles.
export async function call(purpose, path, body) {
  cancel(purpose);
  const controller = new AbortController();
  running.set(purpose, controller);
  let response;
  let reply;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      body: body && JSON.stringify(body),
      signal: controller.signal,
    });
    reply = JSON.parse(await response.text(), withoutEmptyLists);
  } catch {
    reply = { error: "The server did not answer." };
  }
  if (controller.signal.aborted) return new Promise(() => {});
  if (response?.ok && !reply.error) return reply;
  throw Object.assign(new CallError(reply.error), {
    status: response?.status,
    column: reply.column,
  });
}

export function asCurl(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const header = token ? ' -H "Authorization: Bearer $UNDERSTORY_TOKEN"' : "";
  const json = escapeControls(JSON.stringify(body));
  return `curl ${quoted(new URL(path, document.baseURI).href)}${header} \\\n  -d ${quoted(json)}`;
}
