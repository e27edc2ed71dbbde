// The live sandboxes, each fork beneath its parent.

import { get, list, url } from "./api.js";
import { chart } from "./chart.js";
import { h, put } from "./dom.js";
import { bytes, heading, mebibytes, sandboxLink, sandboxState } from "./widgets.js";
import { table, tags, when } from "./widgets.js";

const DEEPEST_INDENT = 12;
const HOUR = 3600e3;

// Asks only for the rows that are new. The last one is of the present, and is replaced.
async function extendCensus(rows) {
  const past = rows.slice(0, -1);
  const news = await get(url`/ramet/v1/census?after=${past.at(-1)?.time ?? ""}`);
  const start = new Date(news.at(-1).time) - HOUR;
  return [...past.filter(({ time }) => new Date(time) > start), ...news];
}

// Parents first. `branches` says, for each level down to a row, whether a sibling follows there.
function inTreeOrder(sandboxes) {
  const ids = new Set(sandboxes.map(({ sandboxID }) => sandboxID));
  const broods = Map.groupBy(sandboxes, ({ parentID }) => (ids.has(parentID) ? parentID : null));
  const rows = [];
  function add(sandbox, branches) {
    rows.push({ ...sandbox, branches });
    const forks = broods.get(sandbox.sandboxID) ?? [];
    forks.forEach((fork, i) =>
      add(fork, [...branches, i < forks.length - 1].slice(-DEEPEST_INDENT)),
    );
  }
  broods.get(null)?.forEach((root) => add(root, []));
  return rows;
}

const twig = ({ sandboxID, parentID, branches }) =>
  h(
    "div.twig",
    { title: parentID && `A fork of ${parentID}` },
    branches.map((continues) => h("i", { "data-continues": continues })),
    sandboxLink(sandboxID),
  );

function matches(sandbox, text) {
  const { sandboxID, alias, templateID, tenant, residency, state, metadata } = sandbox;
  const pairs = Object.entries(metadata ?? {}).map((pair) => pair.join("="));
  const words = [sandboxID, alias, templateID, tenant, residency, state, ...pairs];
  return words.join(" ").toLowerCase().includes(text.trim().toLowerCase());
}

export function sandboxesPage(me) {
  const charts = [chart("Sandboxes", "count", String), chart("Memory in use", "memory", bytes)];
  const rows = table(
    {
      Sandbox: twig,
      Residency: sandboxState,
      Tenant: me.operator && ((sandbox) => sandbox.tenant),
      Template: (sandbox) => sandbox.alias ?? sandbox.templateID,
      Size: (sandbox) => mebibytes(sandbox.memoryMB),
      Started: (sandbox) => when(sandbox.startedAt),
      Metadata: (sandbox) => tags(sandbox.metadata),
    },
    (sandbox) => sandbox.sandboxID,
    "No sandboxes. Sandbox.create() in an E2B SDK makes one, and so does ramet start.",
  );
  const note = h("p.quiet");
  let sandboxes = [];
  let census = [];
  const draw = () => rows.update(inTreeOrder(sandboxes.filter((s) => matches(s, filter.value))));
  const filter = h("input", {
    type: "search",
    placeholder: "Filter  /",
    "aria-label": "Filter",
    oninput: draw,
  });

  async function refresh() {
    const [{ items, more }, extended] = await Promise.all([
      list("/ramet/v1/sandboxes"),
      extendCensus(census),
    ]);
    sandboxes = items;
    census = extended;
    draw();
    put(note, more && `Only the newest ${items.length} are listed.`);
    for (const each of charts) each.update(census);
  }

  const pair = h("div.pair", {}, ...charts.map((each) => each.element));
  const listed = h("section.card", {}, rows.element, note);
  return { element: [heading("Sandboxes", filter), pair, listed], refresh };
}
