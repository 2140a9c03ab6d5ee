// Shows a text with its recited passages marked.

import { decimal, element } from "../page.js";

export function marked(text, spans) {
  const characters = Array.from(text); // spans count code points, and strings do not
  const slice = (start, end) => characters.slice(start, end).join("");
  const nodes = [];
  let shown = 0;
  for (const span of spans.toSorted((one, other) => one.start - other.start)) {
    const start = Math.max(span.start, shown);
    if (span.end <= start) continue; // it was withheld
    const mark = element("mark", { title: `Score ${decimal(span.score)}` }, slice(start, span.end));
    const label = [span.source, span.allowed && "allowed"].filter(Boolean).join(", ");
    mark.classList.toggle("allowed", Boolean(span.allowed));
    if (label) mark.dataset.label = label;
    nodes.push(slice(shown, start), mark);
    shown = span.end;
  }
  return [...nodes, slice(shown)].filter(Boolean);
}
