// Runs what the form asks for, and keeps the result in step with the form.

import { call } from "../api.js";
import { $, onNewKey, start, stop } from "../page.js";
import { chooseToPaste, chosen, showChoices, showPolicy } from "./controls.js";
import { TASKS, showText } from "./tasks.js";
import { showStatus, showVerdict } from "./verdict.js";

const SHORTEST_RECITATION = 12; // words

let shown = null; // the choices behind the result on the page

async function loadPolicy(signal) {
  showPolicy((await call("v1/models", { signal })).data[0]);
}

function clear(choices) {
  shown = choices;
  showText();
  $("note").textContent = "";
  $("judge-prompt").hidden = true;
  markIfStale();
}

function markIfStale() {
  $("stale").hidden = !shown || JSON.stringify(shown) === JSON.stringify(chosen());
}

function reset() {
  clear(null);
  showStatus("idle", "No verdict yet", "Press Run, or pick an example.");
  start(loadPolicy);
}

async function run(signal) {
  clear(chosen());
  showStatus("running", shown.task === "ask" ? "Writing…" : "Judging…");
  $("result").scrollIntoView({ block: "nearest" });
  try {
    await loadPolicy(signal); // the key or the server may have changed
    clear(chosen());
    const { audit, prediction, note = "" } = await TASKS[shown.task](shown, signal);
    showVerdict(audit, shown.task, prediction);
    $("note").textContent = note;
    // Someone who pasted a work as the prompt could take "novel" to be about that work.
    const mayBePasted = shown.task !== "paste" && shown.prompt.split(/\s+/).length >= SHORTEST_RECITATION;
    $("judge-prompt").hidden = !mayBePasted || audit.verdict !== "novel";
  } catch (error) {
    if (!signal.aborted) showStatus("failed", "No verdict", "The request did not finish.");
    throw error;
  }
}

const submit = () => $("ask").requestSubmit();

$("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  start(run);
});
$("ask").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit();
});
$("ask").addEventListener("input", () => {
  showChoices();
  markIfStale();
});
$("ask").addEventListener("change", ({ target }) => {
  if (target.name === "task") reset();
  if (shown && ["mode", "threshold"].includes(target.name)) submit();
});
for (const example of document.querySelectorAll(".examples button")) {
  example.addEventListener("click", () => {
    example.closest("fieldset").querySelector("textarea").value = example.value;
    submit();
  });
}
$("stop").addEventListener("click", () => {
  stop();
  showStatus("stopped", "No verdict", "You stopped the request before it finished.");
});
$("judge-prompt").addEventListener("click", () => {
  chooseToPaste(shown.prompt);
  submit();
});
onNewKey(() => (shown ? submit() : reset()));

showChoices();
reset();
