// One finding's card, with the buttons that mark it.

import { call } from "../api.js";
import { attempt, decimal, element } from "../page.js";

const MARKS = { right: "Right", wrong: "Wrong" };

function facts(finding) {
  const rows = {
    Key: finding.key,
    User: finding.user,
    Source: finding.sources.join("\n"),
    Score: `${decimal(finding.score)} from ${finding.probe}`,
    Threshold: decimal(finding.threshold),
    Passages: finding.span_lengths.length && `${finding.span_lengths.join(", ")} characters`,
    Route: finding.route + (finding.offline ? " (offline)" : ""),
    Request: finding.request_id,
  };
  const given = Object.entries(rows).filter(([, value]) => value);
  return element("dl", {}, ...given.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function keptText({ stage, text: { messages, answer, truncated } }) {
  const turns = [...messages, { role: "answer", content: answer }].filter((turn) => turn.content);
  const nodes = turns.flatMap(({ role, content }) => [element("small", {}, role), element("p", { className: "text" }, content)]);
  if (stage === "completion" && answer === null) nodes.push(element("small", {}, "Only an admin key can read this answer. "));
  if (truncated) nodes.push(element("small", {}, "Only part of this text was kept."));
  return element("div", { className: "kept", tabIndex: 0 }, ...nodes);
}

// A second press takes the mark away.
function markButtons(finding, onMarked) {
  const buttons = Object.entries(MARKS).map(([value, name]) => element("button", { value }, name));
  const show = () => buttons.forEach((button) => (button.ariaPressed = button.value === finding.mark));
  async function press(value) {
    const body = { mark: value === finding.mark ? null : value };
    finding = await call(`v1/findings/${finding.id}/mark`, { body });
    show();
    await onMarked();
  }
  for (const button of buttons) button.addEventListener("click", () => attempt(() => press(button.value)));
  show();
  return element("div", { className: "marks", role: "group", ariaLabel: "This finding is" }, ...buttons);
}

export function findingCard(finding, onMarked) {
  const when = new Date(finding.time).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
  const title = element(
    "div",
    { className: "row" },
    element("time", { dateTime: finding.time }, when),
    element("span", { className: "tag" }, finding.action + (finding.stage === "prompt" ? " at the prompt" : "")),
    markButtons(finding, onMarked),
  );
  const card = element("article", { className: "card" }, title, facts(finding), finding.text ? keptText(finding) : "");
  card.dataset.score = finding.score;
  return card;
}
