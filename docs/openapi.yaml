openapi: 3.0.3
info:
  title: capsync
  version: "1"
  description: >-
    Ask where a task fits within shared rate limits, and report what came of it. api.md is the guide.
    A field with no value is left out, and zero is a value. Answers may gain fields: ignore those that you don't know.
    /v1/peers and the status 421 are left out, since they are for the daemons alone. So are the status page's routes under /page/, which may change.
    A request must arrive within 10 s, with at most 16 KiB of headers, and its answer must be read within 60 s plus its `wait`.
    Past 512 connections, each is closed after its answer. A caller that is slow to read status or metrics is cut off when another needs its turn.
servers:
  - url: http://127.0.0.1:9585
security:
  - {}
  - token: []

paths:
  /v1/status:
    get:
      operationId: status
      summary: The live records of the instances that this daemon owns, and who waits for room
      parameters:
        - {name: service, in: query, description: Only this service's instances., schema: {type: string}}
        - {name: history, in: query, description: Add each instance's recent headrooms., schema: {type: boolean}}
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/summary:
    get:
      operationId: summary
      summary: What this daemon has withheld since it started, and what reports say of it
      responses:
        "200":
          description: The summary.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Summary"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /v1/route:
    post:
      operationId: route
      summary: Ask where a task fits, wait for room, and reserve it
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RouteRequest"}
            example: {service: llm, need: {requests: 1, tokens: 4000}, wait: 20s, priority: 90, caller: chat}
      responses:
        "200":
          description: The grants. A task that doesn't fit is a 200 too, with `unplaced`.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/RouteAnswer"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/reservations/{id}:
    delete:
      operationId: release
      summary: Give a reservation back
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "204": {description: It has ended.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/reports:
    post:
      operationId: report
      summary: Say what real responses said
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Report"}
          application/x-ndjson:
            schema: {type: string, description: "A Report on each line, up to 10,000."}
      responses:
        "200":
          description: The reports have been applied, but for those in `ignored`.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ReportAnswer"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      responses:
        "200": {$ref: "#/components/responses/Text"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /healthz:
    get:
      operationId: health
      summary: Whether the reconcile loop answers
      security: []
      responses: &check
        "200": {$ref: "#/components/responses/Text"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /readyz:
    get:
      operationId: ready
      summary: Whether every registry is ready, and the counts can be stored
      security: []
      responses: *check

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: Needed if the daemon's config has one.}

  responses:
    Text:
      description: Plain text.
      content:
        text/plain:
          schema: {type: string}
    BadRequest:
      description: Bad JSON, an unknown field, or a value out of range.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized: {description: "No token, or a wrong one.", content: *error}
    Forbidden: {description: "A foreign Host, or a cross-site request.", content: *error}
    NotFound: {description: An unknown service or reservation., content: *error}
    TooLarge: {description: "The body is past 64 KiB, or for reports 1 MiB or 10,000 lines.", content: *error}
    TooMany:
      description: >-
        Past 10,000 open reservations or 1,000 waiting callers of a service, 15,000 waiting requests in all
        (fewer with a low limit on open files), or 100,000 reports a second in bursts of 20,000.
      headers:
        Retry-After: {required: true, description: Seconds., schema: {type: integer}}
      content: *error
    Unavailable: {description: "A registry can't be read, or the daemon is stopping or stuck.", content: *error}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string, description: The cause.}

    Amounts:
      type: object
      description: Amounts by a quota's unit or name, such as `requests` and `tokens`. Each is at most 10^12.
      maxProperties: 16
      additionalProperties: {type: number, minimum: 0}

    Routing: {type: string, enum: [advertise, warn, withhold]}

    Directive:
      type: object
      description: >-
        What a caller should do. api.md explains each action in a route's answer. In a record, `proceed` is verified, `use_backup`
        is short or withheld while `instances` have room, `throttle` is short with no backup, `defer` is exhausted or withheld
        with no backup, `verify` is unknown, and `halt` is not live.
      required: [action]
      properties:
        action: {type: string, enum: [proceed, use_backup, throttle, defer, verify, halt]}
        instances: {type: array, items: {type: string}, description: With `use_backup`.}
        max_per_s: {type: number, description: With `throttle`.}
        until: {type: string, format: date-time, description: With `defer`.}
        why: {type: string, description: "One sentence on what keeps a task from being placed. Only a route's answer has it."}

    RouteRequest:
      type: object
      required: [service, need]
      additionalProperties: false
      properties:
        service: {type: string, minLength: 1, description: "Any that a `service` block covers, whichever daemon owns it."}
        need: {$ref: "#/components/schemas/Amounts"}
        max_tier: {type: string, description: No tier that costs more is used.}
        split: {type: boolean, default: false, description: "Instances may share the task, and a part may stay unplaced. Otherwise one takes all of it, or none does."}
        reserve: {type: string, default: 30s, description: "How long the grants are kept, up to `10m`. `0s` only asks."}
        wait: {type: string, default: 0s, description: "How long to wait for room, up to `10m`."}
        priority: {type: integer, minimum: 0, maximum: 100, default: 0, description: "The higher goes first. From the service's `reserve_priority` up, a task may use `min_headroom_pct` too."}
        caller: {type: string, maxLength: 64, description: "Who asks, in up to 64 bytes. At one priority, callers get equal shares."}
        session: {type: string, maxLength: 128, description: "Names a conversation, in up to 128 bytes. It stays on the instance of its last grant whenever that has room within a second."}
        first_turn: {type: boolean, default: false, description: "The session has nothing cached yet, so it doesn't wait for its instance."}
        avoid: {type: array, items: {type: string}, description: "Ids of instances that get no grant while another could serve, such as one that has just failed this call."}

    RouteAnswer:
      type: object
      required: [grants, discovery_capacity_directive]
      properties:
        reservation: {type: string, description: Absent when nothing was reserved.}
        expires_at: {type: string, format: date-time}
        budget: {type: boolean, description: "Whether the service has a budget, which a client must not spend while the daemon is down."}
        knows: {type: array, items: {type: string}, description: "Has `session` if the granter takes `session` and `first_turn`, `avoid` if it takes that, and `open` if it takes a report's `open`. Send those only once they are listed."}
        grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        unplaced: {$ref: "#/components/schemas/Amounts"}
        unreported: {type: array, items: {$ref: "#/components/schemas/Unreported"}}
        largest: {$ref: "#/components/schemas/Amounts"}
        discovery_capacity_directive: {$ref: "#/components/schemas/Directive"}

    Grant:
      type: object
      required: [resource_id, address, endpoint_capacity_tier, amount]
      properties:
        node: {type: string}
        resource_id: {type: string}
        address: {type: string}
        url: {type: string, description: Where the instance has one.}
        endpoint_capacity_tier: {type: string}
        amount: {$ref: "#/components/schemas/Amounts"}
        unverified: {type: boolean, description: "No fresh figure backs some unit of the amount, or the daemon grants alone while its peers can't elect a granter."}

    Unreported:
      type: object
      description: An instance that has no figure for some units of the need.
      required: [resource_id, units]
      properties:
        node: {type: string}
        resource_id: {type: string}
        units: {type: array, items: {type: string}}

    Report:
      type: object
      description: >-
        Names its instance by `reservation`, by `address`, or by `service` and `resource_id`. `used` is what the request cost.
        Other fields are skipped, a number may be quoted, and null, "" and "-" mean no value.
        A report has at most 16 KiB and 128 header values.
      required: [status]
      properties:
        reservation: {type: string, description: "One of a single grant, which this ends unless it is `open`. A later report on it that brings `used` only corrects the cost."}
        address: {type: string, description: "The instance's host and port. Add `service` if several have it."}
        service: {type: string}
        node: {type: string}
        resource_id: {type: string}
        status: {type: integer, description: "The response's. Beside a reservation, 0 says that none came."}
        headers: {type: object, additionalProperties: {type: string}, description: "The response's, without cookies or credentials."}
        at: {type: number, description: "When the request was sent, in epoch seconds. By default its grant's time, else the report's arrival."}
        age_s: {type: number, description: "The same, in seconds before the report arrives."}
        used: {$ref: "#/components/schemas/Amounts"}
        open: {type: boolean, description: "The call goes on. The headers are read, the reservation is renewed for its `reserve`, and no request is counted."}
        body: {type: string, description: "The first 2 KiB of the body of a 429, 503 or 529, for a wait that is stated only there. It is parsed and dropped."}
        unsent: {type: boolean, description: "Beside a reservation: the request never left, so it costs nothing."}
        inconclusive: {type: boolean, description: "Beside a reservation: the outcome says nothing of the instance's health, as when the caller cancelled."}

    ReportAnswer:
      type: object
      required: [accepted, ignored]
      properties:
        accepted: {type: integer}
        ignored: {type: array, items: {$ref: "#/components/schemas/Ignored"}}

    Ignored:
      type: object
      required: [line, reason]
      properties:
        line: {type: integer, minimum: 1}
        reason: {type: string, description: "A stable code, such as `unknown_instance`."}
        detail: {type: string}

    Status:
      type: object
      required: [instances, registries]
      properties:
        instances: {type: array, items: {$ref: "#/components/schemas/Instance"}, description: "Sorted by service, node and id."}
        registries: {type: array, items: {$ref: "#/components/schemas/Registry"}}
        overrides: {type: array, items: {$ref: "#/components/schemas/Override"}}
        changes: {type: array, items: {$ref: "#/components/schemas/Change"}, description: "Changes of routing, newest first: up to 100 of a service, and 1,000 in all."}
        started_at: {type: string, format: date-time, description: "When the daemon started. Earlier changes are only in its log."}
        budgets: {type: array, items: {$ref: "#/components/schemas/Budget"}, description: "Sorted by service. With peers, only the granter has any."}
        services: {type: array, items: {$ref: "#/components/schemas/Service"}}
        reports: {$ref: "#/components/schemas/ReportCounts"}
        queues: {type: array, items: {$ref: "#/components/schemas/Queue"}}
        peers: {$ref: "#/components/schemas/Peers"}

    Instance:
      type: object
      required: [v, service, resource_id, verdict, directive, manifest_digest, routing, reason, seq, threshold_pct,
        discovery_health_check_type_signature, endpoint_capacity_tier, resource_priority_score, discovery_capacity_directive,
        registry, probe_interval_s]
      properties:
        v: {type: integer, description: "The format's version, 1."}
        service: {type: string}
        node: {type: string}
        resource_id: {type: string}
        address: {type: string}
        verdict: {type: string, enum: [CAPACITY_VERIFIED, INSUFFICIENT_HEADROOM, LIVENESS_ONLY]}
        directive: {type: string, description: The verdict in one line.}
        manifest_digest: {type: string, description: "A checksum of the verdict: see how-it-decides.md."}
        routing: {$ref: "#/components/schemas/Routing"}
        reason: {type: string, description: "A stable code for the routing, or `failing` while calls to the instance fail."}
        unknown_reason: {type: string, description: "A stable code for why capacity is unknown: see probes.md."}
        detail: {type: string, description: "The same, as a sentence."}
        rank: {type: integer, description: 1 is best.}
        seq: {type: integer, description: "Rises with each published record."}
        leaving: {type: boolean, description: "It is about to be withheld, so other daemons don't count on it."}
        headroom_pct: {type: number, description: The smallest share left of any quota. Absent when unknown.}
        threshold_pct: {type: number, description: "The headroom that it needs."}
        current_traffic_estimate_pct: {type: number, description: "The expected traffic, as a share of the quota."}
        quotas: {type: array, items: {$ref: "#/components/schemas/Quota"}}
        discovery_health_check_type_signature: {type: string, enum: [capacity_probe, readiness_probe, liveness_ping], description: "The kind of check behind the verdict."}
        evidence: {type: string, enum: [probe, report, count, learned], description: "Where the figures came from."}
        endpoint_capacity_tier: {type: string}
        resource_priority_score: {type: integer, minimum: 0, maximum: 100}
        discovery_capacity_directive: {$ref: "#/components/schemas/Directive"}
        rate_limit_headroom_receipt: {type: string, description: "The signed receipt behind the figures: see receipts.md."}
        observed_at: {type: string, format: date-time, description: "The time of the reading."}
        override_until: {type: string, format: date-time, description: "When its override ends."}
        weight: {type: number, description: "The requests a second that it can sustain, where the service has weights."}
        full_weight: {type: number, description: What its weight is while its use is on pace.}
        truncated: {type: boolean, description: "The record was cut down to fit its registry."}
        registry: {type: string, description: "Where it is registered. This and the fields below are only in the API, not in a registry's record."}
        since: {type: string, format: date-time, description: "When its routing began, as far as this daemon knows."}
        override: {$ref: "#/components/schemas/Override"}
        serving_elsewhere: {type: integer, description: "The instances of its service that serve, and that this daemon doesn't own."}
        published: {type: string, enum: [advertise, warn, withhold], description: "What the registry's clients still see, if `routing` has not reached them in 2 s."}
        observe: {type: boolean, description: "The routing is not published: a dry run, or `observe = true`."}
        probe_interval_s: {type: number, description: "The time between probes."}
        interval_stretched: {type: boolean, description: "`max_quota_pct` made that time longer."}
        threshold_capped: {type: boolean, description: "Probes are too slow for how fast a quota drains."}
        history: {type: array, items: {type: integer}, description: "With `history`: the last 30 headrooms in whole percent, each the lowest of 10 s, oldest first, -1 for unknown."}

    Quota:
      type: object
      required: [name, limit, remaining]
      properties:
        name: {type: string}
        unit: {type: string}
        limit: {type: number}
        remaining: {type: number}
        queued: {type: number, description: "The calls that wait beyond a limit of `concurrency`."}
        reset_s: {type: number, description: From `observed_at`.}
        window_s: {type: number}
        seen_window_s: {type: number, description: "A window that is not stated, as it has been seen, where the service has weights."}
        burn_per_s: {type: number, description: "How fast it is being used."}
        other_resource: {type: boolean, description: "It limits a part of the service, such as GitHub's `search`. It binds only a need that names it, and is no part of the headroom."}
        evidence: {type: string, enum: [learned], description: "Nobody has stated this limit: it was worked out from refusals."}

    Registry:
      type: object
      required: [name, ready]
      properties:
        name: {type: string}
        ready: {type: boolean}
        problem: {type: string}
        member: {type: string, description: This daemon.}
        members: {type: array, items: {type: string}}
        owners: {type: object, additionalProperties: {type: string}, description: Service to member.}

    Peers:
      type: object
      description: The daemons that pass grants and reports to each other, by the addresses that they advertise.
      required: [self, members]
      properties:
        self: {type: string}
        granter: {type: string, description: The one that grants. Absent during a takeover or an outage of the registry.}
        members: {type: array, items: {type: string}}
        problem: {type: string}

    Override:
      type: object
      required: [v, service, routing, until]
      properties:
        v: {type: integer}
        service: {type: string}
        instance: {type: string, description: Absent for every instance.}
        routing: {$ref: "#/components/schemas/Routing"}
        until: {type: string, format: date-time}
        reason: {type: string, description: "The text of `--reason`."}
        author: {type: string, description: "The user and host that ran the command, by their own word."}
        since: {type: string, format: date-time, description: When it was set.}

    Budget:
      type: object
      description: A declared quota in `usd`, or with a window of over an hour.
      required: [service, name, unit, limit, remaining, reserve, window_s]
      properties:
        service: {type: string}
        node: {type: string}
        resource_id: {type: string, description: "Absent for a budget of the whole service. One that instances share names the first of them."}
        name: {type: string}
        unit: {type: string}
        limit: {type: number}
        remaining: {type: number}
        reserve: {type: number, description: "The part that only callers of `reserve_priority` are granted."}
        window_s: {type: number}
        renews_at: {type: string, format: date-time, description: When all that is spent will have come back.}
        gradual: {type: boolean, description: Some comes back before then.}
        no_amounts: {type: boolean, description: "It has seen traffic since the daemon started, but no amount of its unit."}

    Change:
      type: object
      description: >-
        `from` and `to` are the same where an override begins or ends, where a standby turns short or idle,
        and for the reason `gone`: the instance was deregistered, or this daemon no longer guards it.
      required: [at, service, resource_id, to, reason, directive]
      properties:
        at: {type: string, format: date-time}
        service: {type: string}
        node: {type: string}
        resource_id: {type: string}
        from: {$ref: "#/components/schemas/Routing"}
        to: {$ref: "#/components/schemas/Routing"}
        reason: {type: string}
        directive: {type: string}
        why: {type: string, description: "The rest in one line, as the log has it."}
        headroom_pct: {type: number}
        threshold_pct: {type: number}
        quota: {$ref: "#/components/schemas/Quota"}
        evidence: {type: string, description: "Where the figures came from: `probe`, `report` or `count`."}
        status: {type: integer, description: The HTTP status of a refusal.}
        wait_s: {type: number, description: The wait that the refusal stated.}
        override: {$ref: "#/components/schemas/Override"}

    Service:
      type: object
      description: What the reports for a service have shown.
      required: [service, requests, refusals, requests_while_withheld, refusals_while_withheld]
      properties:
        service: {type: string}
        requests: {type: integer}
        refusals: {type: integer}
        requests_while_withheld: {type: integer}
        refusals_while_withheld: {type: integer}
        last_report_at: {type: string, format: date-time}
        silent: {type: boolean, description: "No report came in the first 30 s, or for 5 minutes. For endpoints, the time starts at a grant."}
        bypassed: {type: array, items: {type: string}, description: "Instances that traffic still reaches long after they were withheld."}
        bare_503s: {type: integer, description: "The 503s with no sign of a rate limit, from the tenth on, until none has come for 5 minutes."}

    Summary:
      type: object
      required: [services, since]
      properties:
        services: {type: array, items: {$ref: "#/components/schemas/ServiceSummary"}, description: "Sorted by name. A service that is gone is forgotten."}
        since: {type: string, format: date-time, description: When the daemon started.}

    ServiceSummary:
      type: object
      description: An idle standby, and an instance whose own health check fails, don't count as withheld.
      required: [service, withheld_s, changes, probes, requests, refusals, requests_while_withheld, refusals_while_withheld]
      properties:
        service: {type: string}
        observe: {type: boolean, description: "Nothing is published: the figures are what would have been withheld."}
        withheld_s: {type: number, description: Instance-seconds.}
        changes: {type: integer, description: Changes of routing.}
        probes: {type: integer}
        requests: {type: integer, description: This and the rest come from reports.}
        refusals: {type: integer}
        requests_while_withheld: {type: integer}
        refusals_while_withheld: {type: integer}

    ReportCounts:
      type: object
      properties:
        outcomes: {type: object, additionalProperties: {type: integer}, description: "A count for `accepted`, and for each reason in reports.md."}
        datagrams_dropped: {type: integer}

    Queue:
      type: object
      description: Who asks for room in a service.
      required: [service, waiting, callers]
      properties:
        service: {type: string}
        waiting: {type: integer}
        callers: {type: array, items: {$ref: "#/components/schemas/Caller"}, description: The largest share first.}

    Caller:
      type: object
      required: [caller, waiting, share_pct]
      properties:
        caller: {type: string, description: Empty for the requests that name none.}
        waiting: {type: integer}
        waiting_since: {type: string, format: date-time, description: When its oldest waiting request came.}
        share_pct: {type: number, description: Its part of what was granted in about the last minute.}
