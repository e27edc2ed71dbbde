// The pieces that several pages share.

import { url } from "./api.js";
import { h, put, sync } from "./dom.js";

export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const value = count / 1024 ** power;
  return `${value < 10 ? +value.toFixed(1) : Math.round(value)} ${units[power]}`;
}

export const mebibytes = (count) => bytes(count * 2 ** 20);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => Math.abs(seconds) >= size) ?? [1, "s"];
  const amount = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `in ${amount}` : `${amount} ago`;
}

export const when = (time) =>
  h("time.relative", { datetime: time, title: new Date(time).toLocaleString() }, fromNow(time));

export function updateTimes() {
  for (const time of document.querySelectorAll("time.relative"))
    time.firstChild.data = fromNow(time.dateTime);
}

// So that a command cannot pass for another: what would be unseen, look like a blank, or reorder
// text is named. To a shell, a `#` after a no-break space begins no comment.
export const spelledOut = (text) =>
  text.replaceAll(
    /(?![\n\t ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu,
    (letter) => (letter === "\r" ? "⏎" : `\\u{${letter.codePointAt(0).toString(16)}}`),
  );

export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);

export const sandboxLink = (id) => h("a.mono", { href: url`#/sandboxes/${id}` }, id);

export const sandboxState = (sandbox) =>
  sandbox.endReason
    ? badge(`ended: ${sandbox.endReason}`, "ended")
    : [badge(sandbox.residency), sandbox.state === "paused" && badge("paused")];

export const tags = (metadata) =>
  Object.entries(metadata ?? {}).map(([name, value]) =>
    h("span.tag", { title: `${name}=${value}` }, h("span.quiet", {}, `${name}=`), value),
  );

export const heading = (title, ...rest) =>
  h("header.heading", {}, h("h1", { tabindex: -1 }, title), rest);

export const card = (title, ...rest) => h("section.card", {}, h("h2", {}, title), rest);

// `columns` maps each heading to the function that gives its cell; a falsy one is left out.
export function table(columns, keyOf, emptyText) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const body = h("tbody");
  const empty = h("p.empty", { hidden: true }, emptyText);
  const head = h("tr", {}, ...shown.map(([name]) => h("th", { scope: "col" }, name)));
  const drawRow = (item) => h("tr", {}, ...shown.map(([, cell]) => h("td", {}, cell(item))));
  return {
    element: h("div.table", {}, h("table", {}, h("thead", {}, head), body), empty),
    update(items) {
      sync(body, items, keyOf, drawRow);
      empty.hidden = items.length > 0;
    },
  };
}

export const notices = h("div.notices", { role: "alert" });

// Runs what the user asked for, then has the page refreshed, or says why it failed.
export async function attempt(action) {
  put(notices);
  try {
    await action();
    dispatchEvent(new Event("refresh"));
  } catch (error) {
    const dismiss = h("button", { onclick: () => put(notices) }, "Dismiss");
    put(notices, h("p", {}, h("span", {}, error.message), dismiss));
  }
}

// A second press while the first is at work does nothing. Disabling it would drop the focus.
export function button(label, action, style = "plain") {
  const element = h(`button.${style}`, { type: "button" }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await attempt(action);
    element.ariaBusy = null;
  });
  return element;
}

function confirmed(question, label) {
  const choices = [
    h("button", { value: "" }, "Cancel"),
    h("button.danger", { value: "yes" }, label),
  ];
  const form = h("form", { method: "dialog" }, h("p", {}, question), h("div.row", {}, choices));
  const dialog = document.body.appendChild(h("dialog", { "aria-label": label }, form));
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

export const dangerButton = (label, question, action) =>
  button(label, async () => (await confirmed(question, label)) && action(), "danger");

export const tierName = (tier) => ({ 1: "WebAssembly", 2: "gVisor", 3: "microVM" })[tier];
