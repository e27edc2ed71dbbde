// A sandbox's audit trail, by turn, with each action's result folded into it.

import { list, mayAct, url } from "./api.js";
import { h, sync } from "./dom.js";
import { badge, button, card, clock, spelledOut, tierName } from "./widgets.js";

const BATCH = 200; // records
const MOST_FOLLOWED = 2000; // past that many new ones, the oldest leave the page

const TONES = { allowed: null, ok: null, approved: "good", pending: "pending" };

function verdict(outcome, exitCode) {
  if (exitCode != null) return badge(`exit ${exitCode}`, exitCode ? "bad" : "good");
  return TONES[outcome] !== null && badge(outcome, TONES[outcome] ?? "bad");
}

// What a row shows of a record and its result.
function momentOf(record, result) {
  const { action, input = {} } = record;
  const moment = { ...record, ...result, action, input, time: record.time, key: record.sequence };
  if (action.startsWith("approval."))
    return { ...moment, text: input.detail, outcome: input.state, remark: input.reason };
  return { ...moment, text: action === "terminal.input" ? input.data : input.text };
}

const continues = (row, record) =>
  record.action === "terminal.input" &&
  row?.action === record.action &&
  row.input.of === record.input.of;

function rowsOf(records) {
  const results = Map.groupBy(records, (record) => record.cause);
  const rows = [];
  for (const record of records.filter(({ cause }) => !cause)) {
    if (record.action === "turn.begin" || (record.turn && rows.length === 0))
      rows.push({ key: `turn ${record.sequence}`, turn: record.turn, role: record.role });
    if (continues(rows.at(-1), record)) rows.at(-1).text += record.input.data;
    else if (!["turn.begin", "approval.use"].includes(record.action))
      rows.push(momentOf(record, results.get(record.sequence)?.at(-1)));
  }
  return rows;
}

const drawTurn = ({ turn, role }) =>
  h("li.turn.row", {}, h("h3", {}, `Turn ${turn}`), role && badge(role, "role"));

// The sandbox as it was when the turn ended, with the same rules for its network.
function forkOf({ snapshotID, input }) {
  const { metadata, internet, allowOut, denyOut, allowPublicTraffic } = input;
  const network = { allowOut, denyOut, allowPublicTraffic };
  return { templateID: snapshotID, metadata, allow_internet_access: internet, network };
}

function drawMoment(moment, start) {
  const { action, time, key, text, error, remark, stdout, stderr } = moment;
  const forkable = start && action === "turn.end" && moment.snapshotID;
  return h(
    "li.moment",
    {},
    h("time", { datetime: time, title: `Record ${key}` }, clock(time)),
    h("div", {}, h("span.quiet", {}, action), " ", text && h("code", {}, spelledOut(text))),
    h(
      "div",
      {},
      moment.tier && badge(`L${moment.tier} ${tierName(moment.tier)}`),
      verdict(moment.outcome, moment.exitCode),
      forkable && button("Fork from here", () => start(forkOf(moment), moment.tenant)),
    ),
    moment.tier && moment.reason && h("p.quiet", {}, moment.reason),
    remark && h("p", {}, remark),
    error && h("p.problem", {}, error),
    stdout && h("pre", { tabindex: 0, "aria-label": "Output" }, stdout),
    stderr && h("pre.stderr", { tabindex: 0, "aria-label": "Errors" }, stderr),
    moment.truncated && h("p.quiet", {}, "The rest was not recorded."),
  );
}

export function timeline(me, sandboxID, start) {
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
      const { cursor, sequence } = known.at(-1);
      known.push(...(await list(path + url`&after=${cursor ?? sequence}`)).items);
      const dropped = known.splice(0, known.length - wanted - MOST_FOLLOWED);
      if (dropped.length > 0) earlier.hidden = false;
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
    const draw = (row) => (row.action ? drawMoment(row, mayAct(me) && start) : drawTurn(row));
    sync(moments, rowsOf(records), (row) => row.key, draw);
  }

  return { element: card("Timeline", earlier, moments, note), refresh };
}
