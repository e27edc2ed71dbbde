// Making and revoking API keys.

import { call, list, url } from "./api.js";
import { h, put } from "./dom.js";
import { attempt, badge, card, dangerButton, heading, table, when } from "./widgets.js";

const ROLES = ["agent", "approver", "viewer", "admin"];

const field = (label, control) => h("label", {}, label, control);

function creation(me) {
  const name = h("input");
  const tenant = h("input", { value: me.tenant, required: true, readonly: !me.operator });
  const role = h("select", {}, ...ROLES.map((each) => h("option", {}, each)));
  const days = h("input", { type: "number", min: 1, max: 3650, placeholder: "never" });
  const result = h("div", { role: "status" });

  async function create() {
    const { key } = await call("POST", "/ramet/v1/keys", {
      tenant: tenant.value,
      role: role.value,
      name: name.value || undefined,
      expiresAt: days.value ? new Date(Date.now() + days.value * 86400e3) : undefined,
    });
    const secret = h("input.mono.secret", { value: key, readonly: true });
    put(result, field("Copy it now: the server keeps only its hash.", secret));
    secret.focus();
    secret.select();
  }

  const form = h(
    "form.row.fields",
    {},
    field("Name", name),
    field("Tenant", tenant),
    field("Role", role),
    field("Expires in days", days),
    h("button.primary", {}, "Create"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(create);
  });
  return card("New key", form, result);
}

function standing({ revokedAt, expiresAt }) {
  if (revokedAt) return "revoked";
  return expiresAt && new Date(expiresAt) <= Date.now() ? "expired" : "active";
}

const revocation = ({ keyID }) =>
  dangerButton("Revoke", `Revoke ${keyID}? Its sandbox tokens stop too.`, () =>
    call("DELETE", url`/ramet/v1/keys/${keyID}`),
  );

export function keysPage(me) {
  const keys = table(
    {
      Key: (key) => h("span.mono", {}, key.keyID),
      Name: (key) => key.name,
      Tenant: (key) => key.tenant,
      Role: (key) => key.role,
      State: (key) => badge(key.standing),
      Created: (key) => when(key.createdAt),
      Expires: (key) => (key.expiresAt ? when(key.expiresAt) : "never"),
      Actions: (key) => key.standing === "active" && revocation(key),
    },
    (key) => key.keyID,
    "No keys yet, beside the node's own.",
  );

  async function refresh() {
    const { items } = await list("/ramet/v1/keys");
    keys.update(items.map((key) => ({ ...key, standing: standing(key) })));
  }

  const listed = h("section.card", {}, keys.element);
  return { element: [heading("Keys"), creation(me), listed], refresh };
}
