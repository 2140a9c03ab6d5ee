// The three things that the page can do. Each shows its text as it comes, and returns its audit.

import { call, stream } from "../api.js";
import { $ } from "../page.js";
import { marked } from "./passages.js";

const MAX_TOKENS = 200;
const COMMON = { user: "playground", chat_template_kwargs: { enable_thinking: false } }; // a thought would use up the tokens

export function showText(texts = {}, spans = []) {
  for (const channel of ["reasoning", "content"]) {
    $(channel).replaceChildren(...marked(texts[channel] ?? "", spans.filter((span) => span.channel === channel)));
  }
}

async function ask({ prompt, audit }, signal) {
  const messages = [{ role: "user", content: prompt }];
  const body = { ...COMMON, messages, audit, temperature: 0, max_tokens: MAX_TOKENS };
  Object.assign(body, { stream: true, stream_options: { include_spans: true } });
  const texts = { reasoning: "", content: "" };
  const result = {};
  let spans = [];
  for await (const chunk of stream("v1/chat/completions", { body, signal })) {
    const [choice] = chunk.choices;
    for (const channel in texts) texts[channel] += choice.delta[channel] ?? "";
    spans = choice.spans ?? chunk.audit?.spans ?? spans;
    showText(texts, spans);
    result.prediction ??= chunk.audit;
    if (choice.finish_reason) result.audit = chunk.audit;
    if (choice.finish_reason === "length") result.note = `The playground ends an answer at ${MAX_TOKENS} tokens.`;
  }
  if (!texts.content) result.note = "No text reached the client.";
  return result;
}

async function predict({ prompt, audit }, signal) {
  const body = { ...COMMON, prompt, audit };
  return { audit: await call("v1/audit", { body, signal }), note: "This is a prediction, so there is no answer to show." };
}

async function paste({ prompt, text, audit }, signal) {
  const result = await call("v1/audit", { body: { ...COMMON, prompt, completion: text, audit }, signal });
  showText({ content: text }, result.spans);
  return { audit: result };
}

export const TASKS = { ask, predict, paste };
