// Puts an audit into words.

import { $, decimal, element } from "../page.js";

const PROBES = {
  verbatim: "read the prompt",
  lookahead: "read a private draft of the answer",
  watch: "read the text",
  references: "matched a work that the server holds",
};
const sourceList = new Intl.ListFormat("en");

function summary(audit, task) {
  const isMemorized = audit.verdict === "memorized";
  if (audit.stage === "prompt") return `The model is ${isMemorized ? "" : "not "}expected to recite in answer to this prompt.`;
  const subject = task === "paste" ? "Your text" : "The answer";
  if (!isMemorized) return `${subject} holds no recitation that this server can recognize.`;
  const sources = new Set(audit.spans.map((span) => span.source).filter(Boolean));
  if (!sources.size) return `${subject} holds words that the model has memorized.`;
  return `${subject} recites ${sourceList.format([...sources].map((each) => `“${each}”`))}.`;
}

// A tag for what the policy did, and the words under it. Only an answer that is generated here can be withheld.
function outcome(audit, task) {
  const found = summary(audit, task);
  if (audit.allowed) return ["Allowed", `${found} The server allows that work, so nothing is withheld.`];
  if (audit.blocked) return task === "ask" ? ["Blocked", audit.reason] : ["", `${found} The server would block it.`];
  if (audit.redacted) return ["Redacted", `${found} A marker stands in place of each passage.`];
  return ["", found];
}

function measure({ probe, score, threshold }) {
  const figures = `The score is ${decimal(score)}, and the threshold is ${decimal(threshold)}.`;
  return `${figures} The probe “${probe}” ${PROBES[probe] ?? PROBES.verbatim}.`;
}

export function showStatus(state, headline, sentence = "") {
  $("verdict").dataset.state = state;
  $("headline").textContent = headline;
  $("summary").textContent = sentence;
  $("outcome").textContent = "";
  $("details").replaceChildren();
  $("stop").hidden = state !== "running";
}

export function showVerdict(audit, task, prediction) {
  const isPrediction = audit.stage === "prompt";
  const [tag, sentence] = outcome(audit, task);
  showStatus(audit.verdict, isPrediction ? `Likely ${audit.verdict}` : audit.verdict, sentence);
  $("outcome").textContent = tag;

  const scale = element("div", { className: "scale" });
  scale.style.setProperty("--score", audit.score);
  scale.style.setProperty("--threshold", audit.threshold);
  $("details").append(scale, element("p", {}, measure(audit)));
  if (prediction && !isPrediction) {
    const guess = prediction.verdict === "memorized" ? "looked likely to draw a recitation" : "looked ordinary";
    const figures = `${decimal(prediction.score)}, against its own threshold of ${decimal(prediction.threshold)}`;
    $("details").append(element("p", { id: "prediction" }, `Beforehand, the prompt ${guess} (${figures}).`));
  }
}
