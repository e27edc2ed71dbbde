// What sandboxes can be started from.

import { get, list, mayAct } from "./api.js";
import { h } from "./dom.js";
import { start } from "./sandbox.js";
import { button, card, heading, mebibytes, table, when } from "./widgets.js";

export function templatesPage(me) {
  const starter = (idOf) =>
    mayAct(me) && ((row) => button("Start", () => start({ templateID: idOf(row) })));
  const templateID = (template) => template.templateID;
  const snapshotID = (snapshot) => snapshot.snapshotID;
  const templates = table(
    {
      Name: (template) => h("strong", {}, template.names.join(", ")),
      ID: (template) => h("span.mono", {}, template.templateID),
      vCPUs: (template) => template.cpuCount,
      Memory: (template) => mebibytes(template.memoryMB),
      Disk: (template) => mebibytes(template.diskSizeMB),
      Sandboxes: (template) => template.spawnCount,
      Updated: (template) => when(template.updatedAt),
      Actions: starter(templateID),
    },
    templateID,
    "No templates.",
  );
  const snapshots = table(
    { Snapshot: (row) => h("span.mono", {}, row.snapshotID), Actions: starter(snapshotID) },
    snapshotID,
    "No snapshots. sandbox.create_snapshot() takes one.",
  );

  async function refresh() {
    const [built, taken] = await Promise.all([get("/templates"), list("/snapshots")]);
    templates.update(built);
    snapshots.update(taken.items);
  }

  const listed = h("section.card", {}, templates.element);
  return { element: [heading("Templates"), listed, card("Snapshots", snapshots.element)], refresh };
}
