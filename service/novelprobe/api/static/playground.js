const MAX_TOKENS = 200;
const ENDINGS = {
  content_filter: "Stopped by block mode, which withheld the memorized text.",
  length: `Cut at ${MAX_TOKENS} tokens, the playground's limit.`,
  stop: "",
};

const $ = (id) => document.getElementById(id);
let running = null;
let predictor = null; // the probe that speaks before a generation, which needs no draft
let finished = null; // the last whole answer, which a new threshold judges again

async function call(path, body, signal) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", "x-api-key": $("key").value },
    body: JSON.stringify(body),
    signal,
  });
  if (response.status === 401) {
    $("key-field").hidden = false;
    throw new Error("This server needs a valid API key. Enter yours in the form.");
  }
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (buffer + part.value).split("\n\n");
    buffer = events.pop();
    for (const event of events.filter((each) => each !== "data: [DONE]")) {
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function chosenThreshold() {
  const { value, max } = $("threshold");
  return Number(value) < Number(max) ? Number(value) : null;
}

function showThreshold() {
  $("threshold-value").value = chosenThreshold()?.toFixed(2) ?? "the server's own";
}

function showVerdict(card, audit) {
  const verdict = audit?.verdict === "pending" ? "novel" : audit?.verdict; // this card is only a prediction
  card.dataset.verdict = verdict ?? "";
  card.style.setProperty("--score", audit?.score ?? 0);
  card.style.setProperty("--threshold", audit?.threshold ?? 0);
  card.querySelector("strong").textContent = verdict ?? "–";
  card.querySelector("small").textContent = audit
    ? `${audit.probe} ${audit.score.toFixed(2)}, threshold ${audit.threshold.toFixed(2)}`
    : "";
}

function showAnswer(text, spans, placeholder = "") {
  const characters = Array.from(text); // spans count code points, and strings do not
  const slice = (start, end) => characters.slice(start, end).join("");
  const nodes = [];
  let shown = 0;
  for (const span of spans.filter((each) => each.channel === "content" && (each.end > each.start || each.source))) {
    const mark = document.createElement("mark");
    mark.textContent = slice(span.start, span.end);
    mark.title = `Memorized: ${span.score.toFixed(2)}`;
    if (span === spans.findLast((each) => span.source && each.source === span.source)) mark.dataset.source = span.source;
    nodes.push(slice(shown, span.start), mark);
    shown = span.end;
  }
  $("answer").replaceChildren(...nodes, slice(shown));
  $("answer").dataset.placeholder = placeholder;
}

function clear(placeholder) {
  finished = null;
  showVerdict($("before"), null);
  showVerdict($("after"), null);
  showAnswer("", [], placeholder);
  $("ending").textContent = "";
}

async function generate(signal) {
  clear("Waiting for the model…");
  const messages = [{ role: "user", content: $("prompt").value }];
  const audit = { mode: $("ask").elements.mode.value, threshold: chosenThreshold() };
  const body = { messages, audit, temperature: 0, max_tokens: MAX_TOKENS };
  Object.assign(body, { stream: true, stream_options: { include_spans: true } });
  body.chat_template_kwargs = { enable_thinking: false }; // a thought would use up the short answer
  let text = "";
  for await (const chunk of chunksOf(await call("v1/chat/completions", body, signal))) {
    const { delta, spans, finish_reason: reason } = chunk.choices[0];
    if (chunk.audit?.stage === "prompt") predictor = chunk.audit.probe;
    if (chunk.audit) showVerdict($(chunk.audit.stage === "prompt" ? "before" : "after"), chunk.audit);
    text += delta.content ?? "";
    $("answer").append(delta.content ?? "");
    if (spans) showAnswer(text, spans);
    if (reason) {
      showAnswer(text, chunk.audit.spans, "Nothing reached the client.");
      $("ending").textContent = ENDINGS[reason];
      if (!chunk.audit.blocked && chunk.audit.stage === "completion") finished = { messages, text };
    }
  }
  if (finished && chosenThreshold() !== audit.threshold) await judgeAgain(signal); // it was moved meanwhile
}

async function judgeAgain(signal) {
  const { messages, text } = finished;
  const audit = { threshold: chosenThreshold() };
  const inputs = [{ messages, audit, probe: predictor }, { messages, audit, completion: text }];
  const { results } = await (await call("v1/audit/batch", { inputs }, signal)).json();
  for (const { error } of results) if (error) throw new Error(error.message);
  showVerdict($("before"), results[0]);
  showVerdict($("after"), results[1]);
  showAnswer(text, results[1].spans);
}

async function describeServer() {
  const [model] = (await (await call("v1/models")).json()).data;
  const highest = Math.ceil(Math.max(...Object.values(model.probes)) * 100) / 100;
  const { annotate, block } = Object.fromEntries([...$("ask").elements.mode].map((each) => [each.value, each]));
  $("model").textContent = model.id;
  $("threshold").max = highest;
  annotate.disabled = model.mode === "block";
  block.checked ||= annotate.disabled;
  showThreshold();
}

async function attempt(action, signal) {
  $("error").hidden = true;
  try {
    await action(signal);
  } catch (error) {
    if (error.name === "AbortError") return;
    $("error").textContent = error.message;
    $("error").hidden = false;
    $("answer").dataset.placeholder = "";
  }
}

function start(action) {
  running?.abort();
  running = new AbortController();
  attempt(action, running.signal);
}

$("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  start(generate);
  $("before").scrollIntoView({ block: "nearest" });
});
$("ask").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("ask").requestSubmit();
});
for (const example of $("examples").children) {
  example.addEventListener("click", () => {
    $("prompt").value = example.textContent;
    $("ask").requestSubmit();
  });
}
$("threshold").addEventListener("input", showThreshold);
$("threshold").addEventListener("change", () => finished && start(judgeAgain));
$("key").addEventListener("change", () => attempt(describeServer));

clear("The answer appears here, with memorized spans highlighted.");
showThreshold();
attempt(describeServer);
