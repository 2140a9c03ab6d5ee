// Lists the findings that the filters choose, a page at a time, and exports them.

import { call, download } from "../api.js";
import { $, attempt, element, onNewKey, start } from "../page.js";
import { findingCard } from "./finding.js";
import { loadThresholds } from "./thresholds.js";

const PAGE_SIZE = 25;

let filters = {}; // those of the list on the page, which may not be the form's
let oldest = null;

function queryValue({ name, type, value }) {
  if (type === "datetime-local") return new Date(value).toISOString(); // it is in the browser's zone
  return name === "user" ? value : value.trim(); // a client may have sent spaces in its user
}

function chosenFilters() {
  const given = [...$("filters").elements].filter((field) => field.value);
  return Object.fromEntries(given.map((field) => [field.name, queryValue(field)]));
}

async function loadPage(signal) {
  const query = new URLSearchParams({ ...filters, limit: PAGE_SIZE, ...(oldest && { after: oldest }) });
  const page = await call(`v1/findings?${query}`, { signal });
  oldest = page.data.at(-1)?.id;
  $("findings").append(...page.data.map((finding) => findingCard(finding, () => loadThresholds(filters.key))));
  const count = $("findings").children.length;
  $("count").textContent = `${page.has_more ? "The newest " : ""}${count || "No"} finding${count === 1 ? "" : "s"}`;
  $("older").hidden = !page.has_more;
  $("export").hidden = !count;
  $("key-filter").hidden = !page.admin && !filters.key;
  $("no-text").hidden = page.keep_text_seconds > 0;
  await loadThresholds(filters.key, signal);
}

function reload() {
  [filters, oldest] = [chosenFilters(), null];
  for (const id of ["findings", "count"]) $(id).replaceChildren();
  for (const id of ["older", "export", "curves"]) $(id).hidden = true;
  start(loadPage);
}

async function exportMarked() {
  const file = await download(`v1/findings/export?${new URLSearchParams(filters)}`);
  if (!file.size) throw new Error("None of these findings is marked. Mark some right or wrong, then export.");
  const link = element("a", { href: URL.createObjectURL(file), download: "findings.jsonl" });
  link.click();
  URL.revokeObjectURL(link.href);
}

$("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  reload();
});
$("older").addEventListener("click", () => start(loadPage));
$("export").addEventListener("click", () => attempt(exportMarked));
onNewKey(reload);

$("filter-panel").open = matchMedia("(min-width: 46rem)").matches;
reload();
