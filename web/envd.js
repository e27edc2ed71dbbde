// A client of envd's process service, which speaks Connect with JSON messages.

import { get, send, url } from "./api.js";

const HEADER = 5; // of an envelope: flags, and a length of 32 bits
const LAST = 2; // the flag of a stream's closing message

function envelope(message) {
  const body = new TextEncoder().encode(JSON.stringify(message));
  const header = new DataView(new ArrayBuffer(HEADER));
  header.setUint32(1, body.length);
  return new Blob([header, body]);
}

async function* messages(response) {
  const reader = response.body.getReader();
  let unread = new Uint8Array();
  const end = () => HEADER + new DataView(unread.buffer, unread.byteOffset).getUint32(1);
  for (;;) {
    while (unread.length < HEADER || unread.length < end()) {
      const { value, done } = await reader.read();
      if (done) throw new Error("The connection was cut");
      unread = new Uint8Array(await new Blob([unread, value]).arrayBuffer());
    }
    const message = JSON.parse(new TextDecoder().decode(unread.subarray(HEADER, end())));
    if (message.error) throw new Error(message.error.message);
    if (unread[0] & LAST) return;
    unread = unread.subarray(end());
    yield message;
  }
}

export async function processService(sandboxID) {
  const { envdAccessToken } = await get(url`/sandboxes/${sandboxID}`);
  const post = (name, type, options) =>
    send(`/process.Process/${name}`, {
      method: "POST",
      headers: {
        "Content-Type": type,
        "Connect-Protocol-Version": "1",
        "E2b-Sandbox-Id": sandboxID,
        "X-Access-Token": envdAccessToken,
      },
      ...options,
    });
  return {
    call: (name, message, options) =>
      post(name, "application/json", { body: JSON.stringify(message), ...options }),
    stream: async (name, message, signal) =>
      messages(await post(name, "application/connect+json", { body: envelope(message), signal })),
  };
}
