// One sandbox: what it is, what waits for approval, what it has done, and a terminal in it.

import { call, get, mayAct, url } from "./api.js";
import { inbox } from "./approvals.js";
import { h, put, show } from "./dom.js";
import { terminalPanel } from "./terminal.js";
import { timeline } from "./timeline.js";
import { button, dangerButton, heading, mebibytes, sandboxLink } from "./widgets.js";
import { sandboxState, tags, tierName, when } from "./widgets.js";

const LIFETIME = 900; // seconds, for what the console starts or resumes

export async function start(request, tenant = "") {
  const path = url`/v2/sandboxes?tenant=${tenant}`;
  const { sandboxID } = await call("POST", path, { ...request, timeout: LIFETIME });
  location.hash = url`#/sandboxes/${sandboxID}`;
}

async function fork(id) {
  const [{ sandbox, error }] = await call("POST", url`/sandboxes/${id}/fork`, {
    timeout: LIFETIME,
  });
  if (error) throw new Error(error.message);
  location.hash = url`#/sandboxes/${sandbox.sandboxID}`;
}

function actions(id, state) {
  const path = url`/sandboxes/${id}`;
  const question = `Kill ${id}? Its memory and files will be lost.`;
  return [
    state === "paused"
      ? button("Resume", () => call("POST", `${path}/connect`, { timeout: LIFETIME }))
      : button("Pause", () => call("POST", `${path}/pause`)),
    button("Fork", () => fork(id)),
    dangerButton("Kill", question, () => call("DELETE", path)),
  ];
}

function facts(sandbox) {
  const awake = sandbox.keptAwakeBy;
  const shown = {
    State: sandboxState(sandbox),
    Why: sandbox.endDetail,
    "Kept awake by": awake && [awake.reason, awake.command].filter(Boolean).join(": "),
    Tenant: sandbox.tenant,
    Template: sandbox.alias ?? sandbox.templateID,
    Machine: sandbox.tier && (sandbox.tier === 1 ? "None yet" : tierName(sandbox.tier)),
    "Fork of": sandbox.parentID && sandboxLink(sandbox.parentID),
    Size: mebibytes(sandbox.memoryMB),
    Started: when(sandbox.startedAt),
    [sandbox.endReason ? "Ended" : "Deadline"]: sandbox.state !== "paused" && when(sandbox.endAt),
    Durability: sandbox.durability,
    Metadata: Object.keys(sandbox.metadata ?? {}).length > 0 && tags(sandbox.metadata),
  };
  const present = Object.entries(shown).filter(([, value]) => value);
  const fact = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl.card", {}, present.map(fact));
}

// The audit trail outlives the sandbox's own record.
const unlessForgotten = (error) => (error.status === 404 ? null : Promise.reject(error));

export function sandboxPage(me, id) {
  const [controls, summary] = [h("div"), h("div")];
  const approvals = inbox(me, id);
  const history = timeline(me, id, start);
  const terminal = terminalPanel(id);
  const side = h("div.side");

  async function refresh() {
    const [sandbox] = await Promise.all([
      get(url`/ramet/v1/sandboxes/${id}`).catch(unlessForgotten),
      approvals.refresh(),
      history.refresh(),
    ]);
    const state = mayAct(me) && sandbox && !sandbox.endReason && sandbox.state;
    show(controls, state, () => h("div.row", {}, state && actions(id, state)));
    show(summary, sandbox, () =>
      sandbox ? facts(sandbox) : h("p.card.empty", {}, "The server has no such sandbox."),
    );
    if (state && !side.firstChild) put(side, terminal.element);
  }

  const panes = h("div.pair.panes", {}, history.element, side);
  return {
    element: [heading(h("span.mono", {}, id), controls), summary, approvals.element, panes],
    refresh,
    close: terminal.close,
  };
}
