// The census over time, as areas stacked by residency.

import { h, put, svg } from "./dom.js";
import { card, clock } from "./widgets.js";

const RESIDENCIES = ["running", "parked", "stored"];
const [WIDTH, HEIGHT] = [600, 100];

// The points of each residency's upper edge, on which the next one lies.
function edges(samples, measure, top) {
  const times = samples.map((sample) => +new Date(sample.time));
  const span = times.at(-1) - times[0] || 1;
  const heights = samples.map(() => 0);
  const edge = () =>
    heights.map((y, i) => `${((times[i] - times[0]) / span) * WIDTH},${(1 - y / top) * HEIGHT}`);
  const floor = edge();
  const above = RESIDENCIES.map((residency) => {
    samples.forEach((sample, i) => (heights[i] += sample[residency][measure]));
    return edge();
  });
  return [floor, ...above];
}

function plot(samples, measure, top, label) {
  const lines = edges(samples, measure, top);
  const areas = RESIDENCIES.map((residency, i) =>
    svg("polygon", {
      "data-tone": residency,
      points: [...lines[i + 1], ...lines[i].toReversed()].join(" "),
    }),
  );
  const shape = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return svg("svg", { ...shape, role: "img", "aria-label": label }, areas);
}

export function chart(title, measure, format) {
  const body = h("div.chart");
  const total = (sample) => RESIDENCIES.reduce((sum, each) => sum + sample[each][measure], 0);

  function update(samples) {
    if (samples.length === 0) return;
    const now = samples.at(-1);
    const peak = Math.max(...samples.map(total));
    const top = Math.max(2, 2 ** Math.ceil(Math.log2(peak)));
    const legend = RESIDENCIES.map((residency) =>
      h("span", { "data-tone": residency }, h("b", {}, format(now[residency][measure])), residency),
    );
    put(
      body,
      h("div.legend", {}, h("strong", {}, format(total(now))), legend),
      h("div.axis.amounts", {}, ...[top, top / 2, 0].map((y) => h("span", {}, format(y)))),
      plot(samples, measure, top, `${title} by residency, at most ${format(peak)}`),
      h("div.axis.times", {}, ...[samples[0], now].map(({ time }) => h("span", {}, clock(time)))),
    );
  }

  return { element: card(title, body), update };
}
