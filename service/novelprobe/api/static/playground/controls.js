// The form: what it asks for, and how it shows the server's policy.

import { $, decimal } from "../page.js";

const MODES = {
  annotate: "The whole answer arrives, and recited passages are marked.",
  redact: "Each recited passage is replaced by a marker, and the answer goes on.",
  block: "The answer ends before its first recited passage.",
};
const { task, mode, threshold } = $("ask").elements;

const isLowered = () => threshold.valueAsNumber < Number(threshold.max);

export function chosen() {
  const audit = { threshold: isLowered() ? threshold.valueAsNumber : null };
  if (task.value === "paste") return { task: "paste", audit, prompt: $("context").value, text: $("pasted").value };
  if (task.value === "ask") audit.mode = mode.value;
  return { task: task.value, audit, prompt: $("prompt").value };
}

export function showChoices() {
  for (const part of $("ask").querySelectorAll("[data-tasks]")) {
    // Disabled, or a hidden field that is required would stop the form.
    part.hidden = part.disabled = !part.dataset.tasks.includes(task.value);
  }
  $("mode-help").textContent = MODES[mode.value];
  $("threshold-value").value = isLowered() ? decimal(threshold.valueAsNumber) : "the server's own";
}

// A request can only tighten the policy, so the form offers nothing looser.
export function showPolicy(model) {
  const loosest = Object.keys(MODES).indexOf(model.mode);
  mode.forEach((radio, at) => (radio.disabled = at < loosest));
  if (Object.keys(MODES).indexOf(mode.value) < loosest) mode.value = model.mode;
  $("enforced").textContent = loosest ? `The server enforces ${model.mode} mode for you, so looser modes are off.` : "";

  const own = model.probes.watch ?? Object.values(model.probes)[0] ?? 1;
  const value = isLowered() ? threshold.value : 1;
  Object.assign(threshold, { max: Math.ceil(own * 1000) / 1000, value });
  $("model").textContent = model.id;
  showChoices();
}

export function chooseToPaste(text) {
  task.value = "paste";
  $("pasted").value = text;
  $("context").value = "";
  showChoices();
}
