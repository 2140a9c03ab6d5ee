// What another threshold would have flagged.

import { call } from "../api.js";
import { $, element } from "../page.js";

let curves = [];

function countsRow({ probe, answers, flagged, thresholds }, threshold) {
  const [all] = thresholds;
  const at = thresholds[Math.round(threshold * (thresholds.length - 1))];
  const would = at.unknown ? `${at.flagged} to ${at.flagged + at.unknown}` : at.flagged;
  const cells = [probe, answers, flagged, would, `${at.right} of ${all.right}`, `${at.wrong} of ${all.wrong}`];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

function show() {
  const threshold = $("threshold").valueAsNumber;
  $("threshold-value").value = threshold.toFixed(2);
  $("counts").replaceChildren(...curves.map((curve) => countsRow(curve, threshold)));
  for (const card of $("findings").children) {
    card.classList.toggle("below", $("curves").open && Number(card.dataset.score) < threshold);
  }
}

export async function loadThresholds(key, signal) {
  const { since, data } = await call(`v1/findings/thresholds?${new URLSearchParams(key && { key })}`, { signal });
  curves = data;
  $("curves").hidden = !curves.length;
  $("counted-since").textContent = new Date(since).toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" });
  show();
}

$("threshold").addEventListener("input", show);
$("curves").addEventListener("toggle", show);
