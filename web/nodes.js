// The nodes of a cluster, and how full each is.

import { call, get, url } from "./api.js";
import { h } from "./dom.js";
import { badge, dangerButton, heading, mebibytes, table } from "./widgets.js";

const TONES = { ready: "good", starting: "parked", draining: "pending", lost: "bad" };

const memory = ({ memoryUsedMB, memoryMB }) => [
  h("meter", { value: memoryUsedMB, max: memoryMB, high: 0.9 * memoryMB, "aria-hidden": "true" }),
  ` ${mebibytes(memoryUsedMB)} of ${mebibytes(memoryMB)}`,
];

const forgetting = ({ nodeID }) =>
  dangerButton("Forget", `Take ${nodeID} off this list?`, () =>
    call("DELETE", url`/ramet/v1/nodes/${nodeID}`),
  );

export function nodesPage() {
  const nodes = table(
    {
      Node: (node) => h("span.mono", { title: node.url }, node.nodeID),
      Role: (node) => node.role,
      State: (node) => badge(node.state, TONES[node.state]),
      Sandboxes: ({ load }) => load && `${load.sandboxes} (${load.running} running)`,
      Memory: ({ load }) => load && memory(load),
      Load: ({ load }) => load && `${load.runnable} on ${load.cpuCount} CPUs`,
      Version: (node) => node.version,
      Actions: (node) => node.state === "lost" && forgetting(node),
    },
    (node) => node.nodeID,
    "This server is in no cluster. The setting cluster.etcd makes it join one.",
  );
  const refresh = async () => nodes.update(await get("/ramet/v1/nodes"));
  return { element: [heading("Nodes"), h("section.card", {}, nodes.element)], refresh };
}
