// A sandbox's audit trail, by turn, with each action's result folded into it.

import { list, mayAct, url } from "./api.js";
import { h, sync } from "./dom.js";
import { badge, button, card, clock } from "./widgets.js";

const BATCH = 200; // records

const TONES = { allowed: null, ok: null, approved: "good", pending: "pending" };

function verdict({ outcome, exitCode }) {
  if (exitCode != null) return badge(`exit ${exitCode}`, exitCode ? "bad" : "good");
  return TONES[outcome] !== null && badge(outcome, TONES[outcome] ?? "bad");
}

function rowsOf(records) {
  const results = Map.groupBy(records, (record) => record.cause);
  const rows = [];
  for (const record of records.filter(({ cause }) => !cause)) {
    if (record.action === "turn.begin" || (record.turn && rows.length === 0))
      rows.push({ key: `turn ${record.sequence}`, turn: record.turn, role: record.role });
    if (record.action !== "turn.begin")
      rows.push({ key: record.sequence, record, result: results.get(record.sequence)?.at(-1) });
  }
  return rows;
}

const drawTurn = ({ turn, role }) =>
  h("li.turn.row", {}, h("h3", {}, `Turn ${turn}`), role && badge(role, "role"));

function drawMoment({ record, result }, onFork) {
  const last = { ...record, ...result };
  const text = record.input?.text;
  return h(
    "li.moment",
    {},
    h("time", { datetime: record.time, title: `Record ${record.sequence}` }, clock(record.time)),
    h("div", {}, h("span.quiet", {}, record.action), " ", text && h("code", {}, text)),
    h(
      "div",
      {},
      verdict(last),
      onFork && last.snapshotID && button("Fork from here", () => onFork(last.snapshotID)),
    ),
    last.error && h("p.problem", {}, last.error),
    last.stdout && h("pre", { tabindex: 0, "aria-label": "Output" }, last.stdout),
    last.stderr && h("pre.stderr", { tabindex: 0, "aria-label": "Errors" }, last.stderr),
    last.truncated && h("p.quiet", {}, "The rest was not recorded."),
  );
}

export function timeline(me, sandboxID, onFork) {
  const path = url`/ramet/v1/audit?sandboxID=${sandboxID}&limit=${BATCH}`;
  const moments = h("ol");
  const note = h("p.quiet");
  let records = [];
  let wanted = BATCH;
  const earlier = button("Show earlier", () => {
    wanted = records.length + BATCH;
    records = [];
  });
  earlier.hidden = true;

  async function load() {
    if (records.length > 0) {
      const known = records;
      known.push(...(await list(path + url`&after=${known.at(-1).sequence}`)).items);
      return;
    }
    const { items, more } = await list(`${path}&order=desc`, wanted);
    records = items.reverse();
    earlier.hidden = !more;
  }

  async function refresh() {
    try {
      await load();
      note.textContent = records.length ? "" : "Nothing is recorded.";
    } catch (error) {
      note.textContent = error.message;
    }
    const draw = (row) => (row.record ? drawMoment(row, mayAct(me) && onFork) : drawTurn(row));
    sync(moments, rowsOf(records), (row) => row.key, draw);
  }

  return { element: card("Timeline", earlier, moments, note), refresh };
}
