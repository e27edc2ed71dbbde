// A shell in a sandbox, shown by xterm.js. It passes the same policy and audit as any client's.

import { h, put } from "./dom.js";
import { processService } from "./envd.js";
import { button, card } from "./widgets.js";

// In the C locale, readline takes the bytes of a letter like é for Meta keys.
const ENVS = { TERM: "xterm-256color", LANG: "C.UTF-8" };
const SHELL = { cmd: "/bin/bash", args: ["-i", "-l"], envs: ENVS };
const LOOK = {
  fontFamily: "ui-monospace, 'SF Mono', Menlo, 'DejaVu Sans Mono', monospace",
  fontSize: 13,
  theme: { background: "#0d1210", foreground: "#dce6e0", cursor: "#4cc38a" },
};

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const toBase64 = (text) =>
  btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

// Keys must arrive in order, so one request is out at a time and the next takes all that has waited.
function keyboard(deliver) {
  let waiting = "";
  let sent = Promise.resolve();
  return (text) => {
    waiting += text;
    sent = sent.then(() => {
      const batch = waiting;
      waiting = "";
      return batch && deliver(batch);
    });
  };
}

async function runShell(sandboxID, terminal, signal) {
  const service = await processService(sandboxID);
  const pty = () => ({ size: { cols: terminal.cols, rows: terminal.rows } });
  const events = await service.stream("Start", { process: SHELL, pty: pty() }, signal);
  const process = { pid: (await events.next()).value.event.start.pid };

  // A failure here ends the stream too, which reports it.
  const tell = (name, message, options) =>
    service.call(name, { process, ...message }, options).catch(() => {});
  const kill = () => tell("SendSignal", { signal: "SIGNAL_SIGKILL" }, { keepalive: true });
  const listeners = [
    terminal.onData(keyboard((text) => tell("SendInput", { input: { pty: toBase64(text) } }))),
    terminal.onResize(() => tell("Update", { pty: pty() })),
  ];
  signal.addEventListener("abort", kill);
  try {
    // Waiting for the screen makes a flood wait in the guest.
    for await (const { event } of events)
      if (event.data) await new Promise((done) => terminal.write(fromBase64(event.data.pty), done));
  } finally {
    signal.removeEventListener("abort", kill);
    for (const listener of listeners) listener.dispose();
  }
}

async function openScreen(screen, onLeave, signal) {
  await Promise.all([import("./xterm.js"), import("./xterm-addon-fit.js")]);
  const terminal = new globalThis.Terminal(LOOK);
  const fit = new globalThis.FitAddon.FitAddon();
  terminal.loadAddon(fit);
  terminal.open(put(screen));
  fit.fit();
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) onLeave();
    return !leaves;
  });
  const watcher = new ResizeObserver(() => fit.fit());
  watcher.observe(screen);
  signal.addEventListener("abort", () => {
    watcher.disconnect();
    terminal.dispose();
  });
  return terminal;
}

export function terminalPanel(sandboxID) {
  const closing = new AbortController();
  const screen = h("div.screen", {}, h("p", {}, "A login shell, as the sandbox's user."));
  let terminal = null;
  let shell = null;

  async function open() {
    terminal ??= await openScreen(screen, () => opener.focus(), closing.signal);
    terminal.focus();
    shell ??= runShell(sandboxID, terminal, closing.signal)
      .then(() => "The shell has ended")
      .catch((error) => error.message.replaceAll(/\p{Cc}/gu, " "))
      .then((words) => {
        if (!closing.signal.aborted) terminal.writeln(`\r\n[${words}]`);
        shell = null;
      });
  }

  const close = () => closing.abort();
  addEventListener("pagehide", close, { signal: closing.signal });
  const opener = button("Open a terminal", open);
  const hint = h("span.quiet", {}, h("kbd", {}, "Ctrl ]"), " leaves it");
  return { element: card("Terminal", screen, h("div.row", {}, opener, hint)), close };
}
