// Runs JavaScript or TypeScript cells, as V8's inspector does for a browser's console: `await`
// works at the top, and a later cell may declare a name again. The hub's socket is descriptor 3.
"use strict";

const { spawnSync } = require("node:child_process");
const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const util = require("node:util");
const vm = require("node:vm");

const TEXT_LIMIT = 4 << 20;
const language = process.argv[2];
const hub = new net.Socket({ fd: 3 });
const session = new inspector.Session();
const bridge = {};
let count = 0;
let abandon = null;

function send(kind, json = "") {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const data = json.replace(/[\x80-\uffff]/g, escape);
  hub.write(`${kind} ${data.length}\n${data}`);
}

// Turning a cell into a script

function stripTypes(code) {
  const options = ["--loader=ts", "--log-level=error", "--color=false", "--target=es2022"];
  options.push('--tsconfig-raw={"compilerOptions":{"preserveValueImports":true}}');
  const esbuild = spawnSync("esbuild", options, { input: code, maxBuffer: Infinity });
  if (esbuild.error) throw new Error(`TypeScript needs esbuild: ${esbuild.error.message}`);
  if (esbuild.status !== 0) throw new SyntaxError(esbuild.stderr.toString().trim());
  return esbuild.stdout.toString();
}

function* nodesOf(tree) {
  if (tree.type) yield tree;
  for (const child of Object.values(tree)) {
    if (child && typeof child === "object") yield* nodesOf(child);
  }
}

function importAsScript({ source, specifiers }) {
  const module = `await __ramet.load(${source.raw})`;
  const declarations = specifiers.map(({ type, imported, local }) => {
    if (type === "ImportNamespaceSpecifier") return `const ${local.name} = ${module};`;
    return `const { ${imported?.name ?? imported?.raw ?? "default"}: ${local.name} } = ${module};`;
  });
  return declarations.join(" ") || `void ${module};`;
}

// Gives [start, end, replacement] for what only a module may say.
function editOf(node) {
  if (node.type === "ImportDeclaration") return [node.start, node.end, importAsScript(node)];
  if (node.type === "ImportExpression") return [node.start, node.start + 6, "__ramet.load"];
  if (/^Export(Named|Default)/.test(node.type))
    return [node.start, node.declaration?.start ?? node.end, ""];
  return null;
}

function withoutModuleSyntax(code) {
  if (!/\b(import|export)\b/.test(code)) return code;
  let tree;
  try {
    const options = { allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
    tree = require("acorn").parse(code, { ecmaVersion: "latest", ...options });
  } catch {
    return code; // V8 will say what is wrong
  }
  const edits = [...nodesOf(tree)].map(editOf).filter(Boolean);
  let script = "";
  let done = 0;
  for (const [start, end, text] of edits.sort((a, b) => a[0] - b[0])) {
    script += code.slice(done, start) + text + code.slice(start, end).replace(/[^\n]/g, "");
    done = end;
  }
  return script + code.slice(done);
}

// Running it

// The inspector gives only a handle, which a call turns back into the value.
function valueOf({ objectId, unserializableValue, value }) {
  if (!objectId && !unserializableValue) return value;
  session.post("Runtime.callFunctionOn", {
    objectId: bridge.id,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [objectId ? { objectId } : { unserializableValue }],
  });
  return bridge.value;
}

function evaluate(script) {
  const expression = `${script}\n//# sourceURL=cell-${count}`;
  return new Promise((resolve, reject) => {
    abandon = () => reject(Object.assign(new Error("Interrupted"), { name: "InterruptError" }));
    const settle = (failure, reply) => {
      if (failure) abandon?.();
      else if (reply.exceptionDetails) reject(valueOf(reply.exceptionDetails.exception));
      else Promise.resolve(valueOf(reply.result)).then(resolve, reject);
    };
    bridge.begin = () => {
      send("started", String(count));
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, settle);
    };
    vm.runInThisContext("__ramet.begin()", { breakOnSigint: true });
  });
}

function describeError(error) {
  if (!(error instanceof Error)) return { name: "Error", value: textOf(error), traceback: "" };
  const lines = String(error.stack).split("\n");
  const last = lines.findLastIndex((line) => !/^\s+at /.test(line) || /\bcell-\d+:/.test(line));
  return {
    name: String(error.name),
    value: String(error.message).slice(0, TEXT_LIMIT / 2),
    traceback: lines
      .slice(0, last + 1)
      .join("\n")
      .slice(0, TEXT_LIMIT / 2),
  };
}

function textOf(value) {
  return (typeof value === "string" ? value : util.inspect(value)).slice(0, TEXT_LIMIT);
}

// Packages are looked for from the context's folder.
function settleIn(folder) {
  try {
    process.chdir(folder);
  } catch {
    process.chdir("/");
  }
  const filename = path.join(process.cwd(), "cell.js");
  const module = new Module(filename);
  module._compile("exports.load = (name, options) => import(name, options);", filename);
  bridge.load = module.exports.load;
  Object.assign(globalThis, { require: Module.createRequire(filename), module: { exports: {} } });
}

async function run({ code, folder, env, cellEnv }) {
  if (folder) settleIn(folder);
  Object.assign(process.env, env);
  const before = Object.keys(cellEnv).map((name) => [name, process.env[name]]);
  Object.assign(process.env, cellEnv);
  count++;
  abandon = null;
  try {
    const script = withoutModuleSyntax(language === "typescript" ? stripTypes(code) : code);
    const value = await evaluate(script);
    if (value !== undefined)
      send("result", JSON.stringify({ text: textOf(value), extra: {}, is_main_result: true }));
  } catch (error) {
    if (!abandon) send("started", String(count));
    send("error", JSON.stringify(describeError(error)));
  }
  abandon = null;
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  // After what the cell has left to happen at once.
  setImmediate(() => send("done"));
}

// The hub sends one frame, and no other until that is done.
function serve() {
  let inbox = Buffer.alloc(0);
  hub.on("close", () => process.exit());
  hub.on("data", (data) => {
    inbox = Buffer.concat([inbox, data]);
    const start = inbox.indexOf("\n") + 1;
    if (!start || inbox.length < start + Number(inbox.toString("ascii", 0, start).split(" ")[1]))
      return;
    const order = JSON.parse(inbox.subarray(start));
    inbox = Buffer.alloc(0);
    run(order).catch((error) => {
      console.error(error);
      process.exit(1);
    });
  });
}

// Output that Node had queued would come after the end of its cell.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
process.on("SIGINT", () => abandon?.());
process.on("uncaughtException", (error) => console.error("Uncaught", error));
Object.defineProperty(globalThis, "__ramet", { value: bridge });
session.connect();
session.post("Runtime.evaluate", { expression: "__ramet" }, (_, { result }) => {
  bridge.id = result.objectId;
});
serve();
