// A pass over the JavaScript SDK. tests/e2e/test_clients.py runs it against a real server.

import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { buffer, text } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import * as e2b from "e2b";
import { Sandbox } from "e2b";

assert(process.env.E2B_API_URL && process.env.E2B_SANDBOX_URL, "run this through `make test`");

const HOUR = 3_600_000;
const PATIENCE = 180_000;
const PORT = 8080;
// The SDK encodes a metadata filter three times over.
const metadata = { "a run": `${randomUUID()} &=%ü` };

let box;

const create = (options) => Sandbox.create({ timeoutMs: HOUR, metadata, ...options });
const list = (query, options) => Sandbox.list({ query: { metadata, ...query }, ...options });
const ids = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId);
const output = async (command, options) => (await box.commands.run(command, options)).stdout;
const start = (command, options) =>
  box.commands.run(command, { background: true, timeoutMs: 0, ...options });

async function until(condition) {
  const deadline = Date.now() + PATIENCE;
  while (!(await condition())) {
    assert(Date.now() < deadline, `waited in vain for ${condition}`);
    await sleep(20);
  }
}

/** Kills the sandbox when the test ends. */
function owned(t, sandbox) {
  t.after(() => sandbox.kill());
  return sandbox;
}

/** A GET from a guest's port, named in Host alone. fetch() would not send that header. */
async function visit(sandbox, port, path, headers) {
  const url = new URL(path, process.env.E2B_SANDBOX_URL);
  const request = http.get(url, { headers: { Host: sandbox.getHost(port), ...headers } });
  const [response] = await once(request, "response");
  return { status: response.statusCode, body: await text(response) };
}

before(async () => {
  box = await create({ envs: { SHADE: "green" } });
});
after(() => box.kill());

// Lifecycle and lists.

test("a sandbox describes itself, and its deadline moves", async () => {
  const info = await box.getInfo();
  assert.deepEqual(
    [info.sandboxId, info.name, info.state, info.cpuCount, info.memoryMB, info.metadata],
    [box.sandboxId, "base", "running", 1, 512, metadata],
  );
  await box.setTimeout(2 * HOUR);
  assert((await box.getInfo()).endAt - info.endAt >= HOUR - 1000);
});

test("a repeated idempotency key gives the same sandbox", async (t) => {
  const idempotencyKey = randomUUID();
  const first = owned(t, await create({ idempotencyKey }));
  assert.equal((await create({ idempotencyKey })).sandboxId, first.sandboxId);
});

test("lists filter, order and page", async (t) => {
  const paused = owned(t, await create());
  await paused.pause();
  assert.deepEqual(ids(await list({ state: ["paused"] }).nextItems()), ids([paused]));
  const pages = list({}, { limit: 1, order: "asc" });
  assert.deepEqual(ids(await pages.nextItems()), ids([box]));
  assert.deepEqual(ids(await pages.nextItems()), ids([paused]));
  assert.equal(pages.hasNext, false);
});

test("a command and its stream outlive a pause", async () => {
  const command = await start("read word; echo $word", { stdin: true });
  assert.deepEqual([await box.pause(), await box.pause()], [true, false]);
  assert.equal(await box.isRunning(), false);
  const again = await Sandbox.connect(box.sandboxId, { timeoutMs: HOUR });
  await again.commands.sendStdin(command.pid, "awake\n");
  assert.equal((await command.wait()).stdout, "awake\n");
});

test("a sandbox pauses at its deadline, and a request wakes it", async (t) => {
  const sandbox = owned(t, await create({ lifecycle: { onTimeout: "pause", autoResume: true } }));
  await sandbox.files.write("note", "kept");
  await sandbox.setTimeout(0);
  await until(async () => (await sandbox.getInfo()).state === "paused");
  assert.equal(await sandbox.files.read("note"), "kept");
  assert.equal((await sandbox.getInfo()).state, "running");
});

test("forks start alike and then diverge", async (t) => {
  await box.files.write("origin", "parent");
  const forks = (await box.fork({ count: 2 })).map((fork) => owned(t, fork));
  await forks[0].files.write("origin", "first");
  const seen = await Promise.all([box, ...forks].map((each) => each.files.read("origin")));
  assert.deepEqual(seen, ["parent", "first", "parent"]);
});

test("a snapshot is listed, started and deleted", async (t) => {
  await box.files.write("origin", "snapshot");
  const { snapshotId } = await box.createSnapshot({ name: "from-javascript" });
  const listed = await box.listSnapshots().nextItems();
  assert.deepEqual([listed.length, listed[0].snapshotId], [1, snapshotId]);
  const copy = owned(t, await create({ template: snapshotId }));
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), false);
  assert.equal(await copy.files.read("origin"), "snapshot");
});

test("metrics describe the guest", async () => {
  await until(async () => (await box.getMetrics()).length > 0);
  const [sample] = await box.getMetrics();
  assert.equal(sample.cpuCount, 1);
  assert(0 < sample.memUsed && sample.memUsed < sample.memTotal);
  assert(0 < sample.diskUsed && sample.diskUsed < sample.diskTotal);
});

// Commands and terminals.

test("a command has its user, folder and variables", async () => {
  const options = { user: "root", cwd: "/tmp", envs: { LEAF: "é" } };
  assert.equal(await output("echo $USER $PWD $SHADE $LEAF", options), "root /tmp green é\n");
});

test("a failed command gives its status and both streams", async () => {
  const expected = { name: "CommandExitError", exitCode: 3, stdout: "out\n", stderr: "err\n" };
  await assert.rejects(output("echo out; echo err >&2; exit 3"), expected);
});

test("a command is listed and killed", async () => {
  const command = await start("sleep 600");
  const listed = (await box.commands.list()).find(({ pid }) => pid === command.pid);
  assert.equal(listed.args.at(-1), "sleep 600");
  assert.equal(await command.kill(), true);
  await assert.rejects(command.wait(), { exitCode: -1, error: "signal: killed" });
  assert.equal(await command.kill(), false);
});

test("a command is found again after its client left", async () => {
  const command = await start("read word; echo $word", { stdin: true });
  await command.disconnect();
  const again = await box.commands.connect(command.pid);
  await again.sendStdin("back\n");
  assert.equal((await again.wait()).stdout, "back\n");
});

test("streamed input arrives before its stream ends", async () => {
  const command = await start("read word; echo $word; sha256sum", { stdin: true });
  const input = box.commands.streamInput(command.pid);
  await input.send("first\n");
  await until(() => command.stdout === "first\n");
  const bytes = randomBytes(300_000);
  await input.send(bytes);
  await input.close();
  await command.closeStdin();
  const digest = createHash("sha256").update(bytes).digest("hex");
  assert.equal((await command.wait()).stdout, `first\n${digest}  -\n`);
});

test("a terminal is resized and typed into", async () => {
  let screen = "";
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const terminal = await box.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size\n"));
  await until(() => screen.includes("24 80"));
  await box.pty.resize(terminal.pid, { cols: 100, rows: 30 });
  const input = box.pty.streamInput(terminal.pid);
  await input.send("stty size\n");
  await input.close();
  await until(() => screen.includes("30 100"));
  await box.pty.sendInput(terminal.pid, Buffer.from("exit 7\n"));
  await assert.rejects(terminal.wait(), { exitCode: 7 });
});

// Files.

for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
  test(`bytes come back unchanged with ${JSON.stringify(options)}`, async () => {
    const bytes = randomBytes(300_000);
    await box.files.write("blob", new Blob([bytes]), options);
    assert(bytes.equals(await box.files.read("blob", { format: "bytes", ...options })));
  });
}

test("a file streams both ways", async () => {
  const bytes = randomBytes(1 << 20);
  await box.files.write("streamed", new Blob([bytes]).stream());
  assert(bytes.equals(await buffer(await box.files.read("streamed", { format: "stream" }))));
});

test("files are written together, listed, moved and removed", async () => {
  const paths = async (depth) => (await box.files.list("tree", { depth })).map(({ path }) => path);
  await box.files.write([
    { path: "tree/a b/ü+%.txt", data: "one" },
    { path: "tree/z", data: "" },
  ]);
  const tree = "/home/user/tree";
  assert.deepEqual(await paths(2), [`${tree}/a b`, `${tree}/a b/ü+%.txt`, `${tree}/z`]);
  assert.equal(await box.files.makeDir("tree/a b"), false);
  await box.files.rename("tree/a b/ü+%.txt", "tree/new/moved");
  await box.files.remove("tree/a b");
  assert.deepEqual(await paths(1), [`${tree}/new`, `${tree}/z`]);
  assert.equal(await box.files.read("tree/new/moved"), "one");
});

test("an entry has its owner, metadata and link target", async () => {
  await box.files.write("/tmp/tagged", "12345", { user: "root", metadata: { Colour: "green" } });
  const file = await box.files.getInfo("/tmp/tagged");
  assert.deepEqual(
    [file.type, file.size, file.owner, file.permissions, file.metadata],
    ["file", 5, "root", "-rw-r--r--", { colour: "green" }],
  );
  await output("ln -s /tmp/tagged link");
  const link = await box.files.getInfo("link");
  assert.deepEqual([link.type, link.symlinkTarget], ["symlink", "/tmp/tagged"]);
});

test("a watch reports what happens below its folder", async () => {
  await box.files.makeDir("watched/deep");
  const events = [];
  const seen = (type) => events.find((event) => event.type === type);
  const options = { recursive: true, includeEntry: true, timeoutMs: 0 };
  const watch = await box.files.watchDir("watched", (event) => events.push(event), options);
  await box.files.write("watched/deep/leaf", "x");
  await until(() => seen("write"));
  await box.files.remove("watched/deep/leaf");
  await until(() => seen("remove"));
  await watch.stop();
  assert.deepEqual(new Set(events.map(({ name }) => name)), new Set(["deep/leaf"]));
  assert.equal(seen("create").entry.path, "/home/user/watched/deep/leaf");
});

test("signed URLs need no header, and allow one thing until they expire", async () => {
  const body = new FormData();
  body.append("file", new Blob(["signed"]));
  const upload = await box.uploadUrl("a signed file", { useSignatureExpiration: 3600 });
  assert.equal((await fetch(upload, { method: "POST", body })).status, 200);
  assert.equal(await (await fetch(await box.downloadUrl("a signed file"))).text(), "signed");
  assert.equal((await fetch(upload)).status, 401);
  const expired = await box.downloadUrl("a signed file", { useSignatureExpiration: -60 });
  assert.equal((await fetch(expired)).status, 401);
});

// Ports.

test("a guest's port is reached by its host name", async (t) => {
  await box.files.write("page", "served");
  assert.equal((await visit(box, PORT, "/page")).status, 502);
  const server = await start(`python3 -m http.server --bind 127.0.0.1 ${PORT}`);
  t.after(() => server.kill());
  await until(async () => (await visit(box, PORT, "/page")).status !== 502);
  assert.deepEqual(await visit(box, PORT, "/page"), { status: 200, body: "served" });
});

test("a private sandbox's ports want its token", async (t) => {
  const sandbox = owned(t, await create({ network: { allowPublicTraffic: false } }));
  assert.equal((await visit(sandbox, PORT, "/")).status, 403);
  const token = { "E2b-Traffic-Access-Token": sandbox.trafficAccessToken };
  assert.match((await visit(sandbox, PORT, "/", token)).body, /port is not open/);
});

// Errors.

for (const [cause, call, error] of [
  ["a wrong key", () => create({ apiKey: "e2b_00" }), e2b.AuthenticationError],
  ["an unknown template", () => create({ template: "no-such" }), /no-such/],
  ["an unknown sandbox", () => Sandbox.connect("nosuch"), e2b.SandboxNotFoundError],
  ["an unknown user", () => output("true", { user: "nosuch" }), e2b.AuthenticationError],
  ["an unknown process", () => box.commands.connect(999_999), e2b.NotFoundError],
  ["a missing file", () => box.files.read("no-such"), e2b.FileNotFoundError],
  ["a folder read as a file", () => box.files.read("/tmp"), e2b.InvalidArgumentError],
  ["a command's timeout", () => output("sleep 600", { timeoutMs: 200 }), e2b.TimeoutError],
]) {
  test(`${cause} raises its own error`, () => assert.rejects(call, error));
}

test("a full disk raises its own error", async () => {
  await output("mount -t tmpfs -o size=4k tiny /mnt", { user: "root" });
  await assert.rejects(box.files.write("/mnt/big", "x".repeat(10_000)), e2b.NotEnoughSpaceError);
});

test("a killed sandbox ends its commands and says that it is gone", async () => {
  const sandbox = await create();
  const command = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  assert.deepEqual([await sandbox.kill(), await sandbox.kill()], [true, false]);
  await assert.rejects(command.wait(), e2b.SandboxNotRunningError);
  await assert.rejects(sandbox.files.read("any"), e2b.SandboxNotRunningError);
});
