openapi: 3.1.0
info:
  title: Ramet
  version: "1"
  description: What Ramet adds to E2B's API, in the same conventions. docs/api.md lists E2B's routes.
  license: { name: MIT, identifier: MIT }
servers:
  - url: http://127.0.0.1:8000
security:
  - apiKey: []

paths:
  /health:
    get:
      operationId: health
      summary: Whether the server can create sandboxes from `base`.
      security: []
      responses:
        "200": { description: It can. }

  /ramet/v1/sandboxes/{sandboxID}:
    parameters:
      - $ref: "#/components/parameters/sandboxID"
    get:
      operationId: inspectSandbox
      summary: Where and how a sandbox lives, or how it ended.
      description: Wakes nothing. An ended sandbox is found for a day.
      responses:
        "200":
          description: The sandbox.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Inspection" }
        "401": { $ref: "#/components/responses/Error" }
        "404": { $ref: "#/components/responses/Error" }

  /ramet/v1/sandboxes/{sandboxID}/rollback:
    parameters:
      - $ref: "#/components/parameters/sandboxID"
    post:
      operationId: rollBackSandbox
      summary: Put memory and disk back to a snapshot, keeping the id and the tokens.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [snapshotID]
              additionalProperties: false
              properties:
                snapshotID:
                  type: string
                  description: A snapshot of a machine of the same size.
      responses:
        "204": { description: The sandbox is as the snapshot has it. }
        "400": { $ref: "#/components/responses/Error" }
        "401": { $ref: "#/components/responses/Error" }
        "404": { $ref: "#/components/responses/Error" }
        "409": { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    apiKey: { type: apiKey, in: header, name: X-API-Key }
  parameters:
    sandboxID: { name: sandboxID, in: path, required: true, schema: { type: string } }
  responses:
    Error:
      description: E2B's error body.
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            properties:
              code: { type: integer, description: The HTTP status. }
              message: { type: string, description: The cause. }
  schemas:
    Inspection:
      type: object
      description: Every property is present, and null if it has no value.
      properties:
        sandboxID: { type: string }
        state: { enum: [running, paused, ended] }
        residency:
          enum: [running, parked, stored, null]
          description: >
            `parked` is captured, with its process stopped but kept; `stored` has no process and no
            RAM. Null once the sandbox has ended.
        runtime: { type: string, examples: [qemu] }
        node: { type: string, description: The host's name. }
        parentID: { type: [string, "null"], description: The sandbox that this one is a fork of. }
        durability:
          enum: [captured, flushed, null]
          description: >
            What the newest capture would survive: `captured`, the death of any process; `flushed`,
            power loss too. Null if there is none.
        endReason: { enum: [killed, timeout, guest_exit, host_fault, null] }
        endDetail: { type: [string, "null"], description: More about why it ended. }
