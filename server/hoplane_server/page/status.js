import { html, rows } from "./elements.js";
import { frontier } from "./frontier.js";

const REFRESH_MS = 2000;
const SHOWN_SIZES = [1, 1024];

const part = (id) => document.getElementById(id);
const number = (value, digits = 0) =>
  value?.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }) ?? "-";
const modelPath = () => `v1/models/${encodeURIComponent(part("model").value)}`;

let key = "";
let lastCounts = null;

async function call(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const message = (await response.json().catch(() => null))?.error?.message ?? response.statusText;
  throw Object.assign(new Error(message), { status: response.status });
}

// One counter's totals by variant, over all tiers and replicas.
function totals(metrics, counter, model) {
  const found = new Map();
  for (const [, labels, value] of metrics.matchAll(new RegExp(`^${counter}\\{(.*)\\} (\\S+)$`, "gm"))) {
    if (!labels.includes(`model="${model}"`)) continue;
    const [, variant] = labels.match(/variant="([^"]*)"/);
    found.set(variant, (found.get(variant) ?? 0) + Number(value));
  }
  return found;
}

function showVariants(report, metrics) {
  const now = { model: report.name, time: performance.now(), requests: totals(metrics, "hoplane_requests_total", report.name) };
  const before = lastCounts?.model === now.model ? lastCounts : null;
  const count = (counts, name) => counts.requests.get(name) ?? 0;
  const rate = (name) =>
    before && Math.max((1000 * (count(now, name) - count(before, name))) / (now.time - before.time), 0);
  const busiest = Math.max(...report.variants.map(({ name }) => rate(name)), 1e-9);
  const header = ["Variant", "Columns", "Validation", "Max loss", "Drift", "Disagreement", "ms for 1,024"];
  part("variants").replaceChildren(
    ...rows(
      [...header, "Requests", "A second", ""],
      report.variants.map(({ name, columns, val_score, max_loss, live }) => [
        name + (name === report.reference ? " *" : ""),
        number(columns),
        number(val_score, 1),
        number(max_loss, 2),
        live.rise ? html("strong", { class: "alarm" }, `+${number(live.rise, 2)}`) : "-",
        live.disagreement === null ? "-" : `${number(live.disagreement, 1)}%`,
        number(live.latency_ms[1024], 2),
        number(count(now, name)),
        number(rate(name), 1),
        html("meter", { value: rate(name) ?? 0, max: busiest, "aria-label": `Traffic of ${name}` }),
      ]),
    ),
  );
  lastCounts = now;
}

function show(report, metrics) {
  part("summary").textContent =
    `${number(report.nodes)} nodes and ${number(report.edges)} edges at graph version ` +
    `${report.graph_version}. Bundle ${report.bundle_id}, on ${report.hardware}.`;
  part("frontier").replaceChildren(frontier(report));
  const tiers = Object.entries(report.tolerances);
  part("tiers").replaceChildren(
    ...rows(
      ["Tier", "Points", "For 1 node", "For 1,024 nodes"],
      tiers.map(([tier, points]) => [tier, points, ...SHOWN_SIZES.map((size) => report.tiers_by_size[size][tier])]),
    ),
  );
  if (!part("tolerance").length) part("tolerance").append(...tiers.map(([tier]) => new Option(tier)));
  showVariants(report, metrics);
}

async function refresh() {
  try {
    if (!part("model").length) {
      const { models } = await (await call("v1/models")).json();
      part("model").replaceChildren(...models.map(({ name }) => new Option(name)));
    }
    const [report, metrics] = await Promise.all([call(modelPath()), call("metrics")]);
    show(await report.json(), await metrics.text());
    document.querySelector("main").hidden = part("choice").hidden = false;
    part("unlock").hidden = part("problem").hidden = true;
  } catch (error) {
    const needsKey = error.status === 401 || (key && [403, undefined].includes(error.status) && !lastCounts);
    part("unlock").hidden = !needsKey;
    part("problem").hidden = needsKey && !key;
    part("problem").textContent = `The server cannot be read: ${error.message}`;
  }
}

async function predict() {
  const typed = part("nodes").value.trim();
  try {
    // An id that holds a comma needs the JSON form.
    const nodes = typed.startsWith("[") ? JSON.parse(typed) : typed.split(",").map((id) => id.trim()).filter(Boolean);
    const headers = { "Content-Type": "application/json", "X-Accuracy-Tolerance": part("tolerance").value };
    const start = performance.now();
    const response = await call(`${modelPath()}/predict`, { method: "POST", headers, body: JSON.stringify({ nodes }) });
    const { labels, variant, max_loss } = await response.json();
    part("answer").replaceChildren(
      html("p", { class: "note" }, `${variant}, max loss ${number(max_loss, 2)}, in ${number(performance.now() - start, 1)} ms`),
      html("table", {}, ...rows(["Node", "Label"], nodes.map((node, i) => [node, [labels[i]].flat().join(", ")]))),
    );
  } catch (error) {
    part("answer").replaceChildren(html("p", { class: "alarm" }, error.message));
  }
}

function onSubmit(id, action) {
  part(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("try", predict);
onSubmit("unlock", () => {
  key = part("key").value.trim();
  refresh();
});
part("model").addEventListener("change", () => {
  part("answer").replaceChildren();
  refresh();
});
setInterval(() => document.hidden || !part("unlock").hidden || refresh(), REFRESH_MS);
refresh();
