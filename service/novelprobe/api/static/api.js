// Calls the server. Every failure leaves as an Error that says what happened and what to do next.

const KEY_ITEM = "novelprobe-key";
const UNREACHABLE = "The server could not be reached. Check your connection and that it is running, then try again.";
const CUT = "The connection was lost before the reply ended. Try again.";
const FOREIGN = "The reply did not come from NovelProbe. A proxy may want you to sign in, so reload the page.";

export class KeyError extends Error {}

// The key lasts as long as the tab, so that it serves both pages.
export const savedKey = () => sessionStorage.getItem(KEY_ITEM) ?? "";
export const saveKey = (key) => sessionStorage.setItem(KEY_ITEM, key.replace(/\p{C}/gu, "").trim());

const failWith = (message) => () => Promise.reject(new Error(message));

function keyProblem() {
  if (!savedKey()) return "This server needs an API key. Enter yours below.";
  if (/\p{Quotation_Mark}/u.test(savedKey())) return "The key was refused. Enter it without its quotation marks.";
  return "The key was refused. Check it, or ask the server's operator for one.";
}

async function errorOf(response) {
  const { status, headers } = response;
  const { message, code } = (await response.json().catch(() => null))?.error ?? {};
  if (code === "invalid_api_key") return new KeyError(keyProblem());
  const step = nextStep(status, headers.get("x-request-id"));
  return new Error(`${message ?? `A proxy in front of NovelProbe answered with HTTP ${status}.`} ${step}`);
}

function nextStep(status, requestId) {
  if (status === 400 || status === 413) return "Change your input, and try again.";
  if (status === 429 || status > 500) return "Wait a moment and try again. If it goes on, tell the server's operator.";
  return `Try again, or tell the server's operator${requestId ? ` about the request ${requestId}` : ""}.`;
}

async function send(path, { body, signal } = {}) {
  const key = String.fromCharCode(...new TextEncoder().encode(savedKey())); // a header holds bytes
  const headers = { "content-type": "application/json", "x-api-key": key };
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(failWith(UNREACHABLE));
  if (!response.ok) throw await errorOf(response);
  if (response.headers.get("content-type")?.startsWith("text/html")) throw new Error(FOREIGN);
  return response;
}

export async function call(path, options) {
  return (await send(path, options)).json().catch(failWith(CUT));
}

export async function download(path) {
  return (await send(path)).blob().catch(failWith(CUT));
}

export async function* stream(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(failWith(CUT));
    if (done) throw new Error(CUT); // a proxy can end a broken stream cleanly
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(`${chunk.error.message} ${nextStep(500)}`);
      yield chunk;
    }
  }
}
