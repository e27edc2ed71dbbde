// Requests to the server. The key is kept in this tab's sessionStorage, which belongs to this origin
// alone. A cookie would also be sent to, and could be set by, the host names of guests' ports.

const KEY = "ramet.key";

// Refreshes go one at a time, so a read that hung would freeze every page. A change may wait longer.
const READ_PATIENCE = 30_000;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const useKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

// A template tag that keeps each value inside its segment or parameter.
export const url = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export async function send(path, options) {
  const response = await fetch(path, { cache: "no-store", ...options });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.message ?? `The server answered ${response.status}`);
}

function control(method, path, body) {
  const headers = { "X-API-Key": sessionStorage.getItem(KEY), "Content-Type": "application/json" };
  const signal = method === "GET" ? AbortSignal.timeout(READ_PATIENCE) : null;
  return send(path, { method, headers, signal, body: body && JSON.stringify(body) });
}

export async function call(method, path, body) {
  return JSON.parse((await (await control(method, path, body)).text()) || "null");
}

export const get = (path) => call("GET", path);

// Follows the pages of a list until it has `most` items, and says whether more were left.
export async function list(path, most = 1000) {
  const items = [];
  for (let token = ""; token !== null;) {
    if (items.length >= most) return { items, more: true };
    const page = token && (path.includes("?") ? "&" : "?") + url`nextToken=${token}`;
    const response = await control("GET", path + page);
    items.push(...(await response.json()));
    token = response.headers.get("X-Next-Token");
  }
  return { items, more: false };
}

export const mayAct = (me) => me.role === "admin" || me.role === "agent";
export const mayApprove = (me) => me.role === "admin" || me.role === "approver";
