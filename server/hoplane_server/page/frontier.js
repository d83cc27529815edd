// Each variant's score against its latency.

import { svg } from "./elements.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [540, 310, 52, 528, 18, 268];
const SIZE = 1024;

function axis(low, high, start, end) {
  const rough = (high - low || 1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const [first, last] = [Math.floor(low / step), Math.floor(high / step) + 1];
  const place = (value) => start + ((end - start) * (value / step - first)) / (last - first);
  place.ticks = Array.from({ length: last - first + 1 }, (_, i) => +((first + i) * step).toPrecision(12));
  return place;
}

export function frontier(report) {
  const serving = new Set(Object.values(report.tiers));
  const points = report.variants
    .filter((variant) => variant.val_score !== null)
    .map(({ name, val_score, live }) => ({ name, score: val_score, ms: live.latency_ms[SIZE] }))
    .sort((a, b) => a.ms - b.ms);
  if (!points.length) return "This model came without validation labels, so it has no scores.";
  const scores = points.map((point) => point.score);
  const x = axis(0, points.at(-1).ms, LEFT, RIGHT);
  const y = axis(Math.min(...scores), Math.max(...scores), BOTTOM, TOP);
  const best = points.filter((point, i) => scores.slice(0, i).every((score) => score < point.score));
  const text = (x, y, anchor, words, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const label = (point) => {
    const hasRoomLeft = x(point.ms) > LEFT + 7 * point.name.length;
    if (hasRoomLeft) return text(x(point.ms) - 7, y(point.score) - 7, "end", point.name);
    return text(x(point.ms) - 7, y(point.score) + 20, "start", point.name);
  };
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Each variant's score and latency" },
    ...x.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: TOP, y2: BOTTOM }),
      text(x(tick), BOTTOM + 16, "middle", tick),
    ]),
    ...y.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }),
      text(LEFT - 6, y(tick) + 4, "end", tick),
    ]),
    text((LEFT + RIGHT) / 2, HEIGHT - 6, "middle", "Milliseconds for 1,024 nodes"),
    text(-(TOP + BOTTOM) / 2, 13, "middle", `Validation ${report.metric}`, { transform: "rotate(-90)" }),
    svg("polyline", { points: best.map((point) => `${x(point.ms)},${y(point.score)}`).join(" ") }),
    ...points.map((point) =>
      svg(
        "circle",
        { cx: x(point.ms), cy: y(point.score), r: 5, class: serving.has(point.name) ? "serving" : "" },
        svg("title", {}, point.name),
      ),
    ),
    ...points.filter((point) => serving.has(point.name)).map(label),
  );
}
