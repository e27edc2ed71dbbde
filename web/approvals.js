// The actions that a policy has held for a person's decision.

import { call, list, mayApprove, url } from "./api.js";
import { h, sync } from "./dom.js";
import { badge, button, heading, sandboxLink, spelledOut, when } from "./widgets.js";

function decision({ approvalID }) {
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason" });
  const decide = (approve) =>
    call("POST", url`/ramet/v1/approvals/${approvalID}`, {
      approve,
      reason: reason.value || undefined,
    });
  return h(
    "div.row",
    {},
    reason,
    button("Approve", () => decide(true), "primary"),
    button("Deny", () => decide(false), "danger"),
  );
}

function how({ destination, user, cwd, recursive }) {
  const notes = Object.entries({ to: destination, as: user, in: cwd }).filter(([, text]) => text);
  return h(
    "p",
    {},
    notes.map(([word, text]) => [`${word} `, h("code", {}, spelledOut(text)), " "]),
    recursive && "with all that lies beneath it",
  );
}

function request(me, approval) {
  const { action, sandboxID, tenant, detail, createdAt, expiresAt } = approval;
  const about = h(
    "div.row",
    {},
    badge(action, "pending"),
    sandboxID && sandboxLink(sandboxID),
    me.operator && h("span", {}, tenant),
    h("span.quiet", {}, "asked ", when(createdAt), ", expires ", when(expiresAt)),
  );
  const choice = mayApprove(me) && decision(approval);
  return h("li.card.approval", {}, about, h("pre", {}, spelledOut(detail)), how(approval), choice);
}

// What waits, in one sandbox or in all.
export function inbox(me, sandboxID) {
  const element = h("ul.inbox", { "aria-label": "Waiting for approval" });
  async function refresh() {
    const { items } = await list(url`/ramet/v1/approvals?sandboxID=${sandboxID ?? ""}`);
    sync(element, items, (approval) => approval.approvalID, request.bind(null, me));
  }
  return { element, refresh };
}

export function approvalsPage(me) {
  const { element, refresh } = inbox(me);
  const empty = h(
    "p.card.empty",
    {},
    'Nothing waits. A rule whose effect is "ask" holds actions here.',
  );
  return { element: [heading("Approvals"), element, empty], refresh };
}
