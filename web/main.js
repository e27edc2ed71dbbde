// Signing in, the frame around the pages, and the loop that keeps the open page up to date.
//
// A page is a function of the signed-in key's description and the hash's second segment. It gives
// { element, refresh }, and `close` if it holds anything.

import { forgetKey, get, hasKey, list, useKey } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { h, put } from "./dom.js";
import { keysPage } from "./keys.js";
import { nodesPage } from "./nodes.js";
import { sandboxPage } from "./sandbox.js";
import { sandboxesPage } from "./sandboxes.js";
import { templatesPage } from "./templates.js";
import { notices, updateTimes } from "./widgets.js";

const REFRESH_EVERY = 2000;

const SECTIONS = [
  { name: "Sandboxes", open: (me, id) => (id ? sandboxPage(me, id) : sandboxesPage(me)) },
  { name: "Approvals", open: approvalsPage },
  { name: "Templates", open: templatesPage },
  { name: "Keys", open: keysPage, isFor: (me) => me.role === "admin" },
  { name: "Nodes", open: nodesPage, isFor: (me) => me.operator },
];

const brand = () => h("div.brand", {}, h("img", { src: "/console/icon.svg", alt: "" }), "Ramet");
const hashOf = (section) => `#/${section.name.toLowerCase()}`;

function signOut() {
  forgetKey();
  location.reload();
}

function askForKey(problem) {
  const key = h("input", { type: "password", required: true, autocomplete: "off", id: "key" });
  const form = h(
    "form.card.sign-in",
    {},
    brand(),
    h("label", { for: "key" }, "API key"),
    key,
    h("p.problem", { role: "alert" }, problem),
    h("button.primary", {}, "Sign in"),
    h("p.quiet", {}, "On the server, ", h("code", {}, "sudo ramet env"), " prints one."),
  );
  put(document.body, form);
  key.focus();
  return new Promise((resolve) =>
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      resolve(key.value.trim());
    }),
  );
}

async function signIn() {
  for (let problem = ""; ;) {
    if (!hasKey()) useKey(await askForKey(problem));
    try {
      return await get("/ramet/v1/me");
    } catch (error) {
      forgetKey();
      problem = error.message;
    }
  }
}

function listenForShortcuts(sections) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest("input, select, textarea, dialog")) return;
    const section = sections[event.key - 1];
    const filter = event.key === "/" && document.querySelector("input[type=search]");
    if (section) location.hash = hashOf(section);
    if (filter) filter.focus();
    if (section || filter) event.preventDefault();
  });
}

function drawFrame(me, sections, main) {
  const links = sections.map((section, index) =>
    h(
      "a",
      { href: hashOf(section), "aria-keyshortcuts": index + 1 },
      section.name,
      h("span.count"),
      h("kbd", { "aria-hidden": "true" }, index + 1),
    ),
  );
  const who = h(
    "div.who",
    {},
    h("strong", {}, me.operator ? "All tenants" : me.tenant),
    h("span.quiet", {}, me.operator ? "operator" : me.role),
    h("button", { onclick: signOut }, "Sign out"),
  );
  const trouble = h("p.trouble", { role: "status" });
  const nav = h("nav", { "aria-label": "Sections" }, links);
  const side = h("aside", {}, brand(), nav, who);
  put(document.body, h("div.frame", {}, side, h("div", {}, trouble, main)), notices);
  return { links, trouble, waiting: links[1].querySelector(".count") };
}

function run(me) {
  const sections = SECTIONS.filter(({ isFor }) => !isFor || isFor(me));
  const main = h("main");
  const { links, trouble, waiting } = drawFrame(me, sections, main);
  let page = null;
  let refreshing = Promise.resolve();

  async function load() {
    try {
      const [approvals] = await Promise.all([list("/ramet/v1/approvals"), page.refresh()]);
      put(waiting, approvals.items.length || null);
      put(trouble);
    } catch (error) {
      if (error.status === 401) signOut();
      put(trouble, error.status ? error.message : "The server does not answer. Trying again.");
    }
    updateTimes();
  }

  // One at a time, so that an old answer never overwrites a newer.
  const refresh = () => (refreshing = refreshing.then(load));

  function navigate() {
    const [, name, id] = location.hash.split("/");
    const section = sections.find((each) => hashOf(each) === `#/${name}`) ?? sections[0];
    links.forEach(
      (link, index) => (link.ariaCurrent = sections[index] === section ? "page" : null),
    );
    document.title = `${id ?? section.name} · Ramet`;
    page?.close?.();
    page = section.open(me, id);
    put(notices);
    put(main, page.element).querySelector("h1").focus();
    refresh();
  }

  async function poll() {
    if (!document.hidden) await refresh();
    setTimeout(poll, REFRESH_EVERY);
  }

  addEventListener("hashchange", navigate);
  addEventListener("refresh", refresh);
  listenForShortcuts(sections);
  navigate();
  setTimeout(poll, REFRESH_EVERY);
}

run(await signIn());
