version: "2"

run:
  tests: true
  allow-parallel-runners: true
  build-tags: [interop, package, screenshot, systemd, guest, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        guard:
          files: ["${base-path}/guard/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
        quota:
          files: ["${base-path}/internal/quota/*.go", "${base-path}/internal/limiter/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/limiter$
            - github.com/capsync/capsync/internal/timetable$
        routing:
          files: ["${base-path}/internal/routing/*.go", "${base-path}/internal/schedule/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/limiter$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/timetable$
        granting:
          files: ["${base-path}/internal/granting/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/limiter$
            - github.com/capsync/capsync/internal/queue$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/timetable$
            - github.com/hashicorp/golang-lru/v2/simplelru$
        core:
          files: ["${base-path}/internal/core/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/granting$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/routing$
            - github.com/capsync/capsync/internal/schedule$
            - github.com/capsync/capsync/internal/timetable$
        receipt:
          files: ["${base-path}/receipt/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/text$
            - github.com/go-jose/go-jose/v4
        client:
          files: ["${base-path}/client/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/text$
        probe:
          files: ["${base-path}/probe/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/receipt$
            - github.com/capsync/capsync/internal/setting$
            - github.com/capsync/capsync/internal/text$
          deny: &layers
            - pkg: github.com/capsync/capsync
              desc: this folder may import only what its depguard rule allows; see docs/architecture.md
            - pkg: go.etcd.io/etcd/server
              desc: only the demo and the tests link the etcd server
        adapters:
          files: ["${base-path}/adapters/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        registries:
          files: ["${base-path}/adapters/consul/*.go", "${base-path}/adapters/etcd/*.go", "${base-path}/internal/cluster/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/internal/cluster$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/setting$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        config:
          files: ["${base-path}/internal/config/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/probe$
            - github.com/capsync/capsync/receipt$
            - github.com/capsync/capsync/internal/setting$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        daemon:
          files: ["${base-path}/internal/daemon/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/probe$
            - github.com/capsync/capsync/internal/config$
            - github.com/capsync/capsync/internal/counts$
            - github.com/capsync/capsync/internal/endpoints$
            - github.com/capsync/capsync/internal/report$
            - github.com/capsync/capsync/internal/core$
            - github.com/capsync/capsync/internal/granting$
            - github.com/capsync/capsync/internal/journal$
            - github.com/capsync/capsync/internal/lanes$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/schedule$
            - github.com/capsync/capsync/internal/timetable$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        api:
          files: ["${base-path}/internal/api/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/daemon$
            - github.com/capsync/capsync/internal/granting$
            - github.com/capsync/capsync/internal/journal$
            - github.com/capsync/capsync/internal/report$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        peers:
          files: ["${base-path}/internal/peers/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/api$
            - github.com/capsync/capsync/internal/config$
            - github.com/capsync/capsync/internal/counts$
            - github.com/capsync/capsync/internal/daemon$
            - github.com/capsync/capsync/internal/endpoints$
            - github.com/capsync/capsync/internal/granting$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/report$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        report:
          files: ["${base-path}/internal/report/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        terminal:
          files: ["${base-path}/internal/terminal/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/api$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        mcp:
          files: ["${base-path}/internal/mcp/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/client$
            - github.com/capsync/capsync/guard$
          deny: *layers
        override:
          files: ["${base-path}/internal/override/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/endpoints$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        supervise:
          files: ["${base-path}/internal/supervise/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/internal/config$
            - github.com/capsync/capsync/internal/pause$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        endpoints:
          files: ["${base-path}/internal/endpoints/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/adapters$
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/config$
            - github.com/capsync/capsync/internal/datadir$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        counts:
          files: ["${base-path}/internal/counts/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/guard$
            - github.com/capsync/capsync/internal/datadir$
            - github.com/capsync/capsync/internal/granting$
            - github.com/capsync/capsync/internal/quota$
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        datadir:
          files: ["${base-path}/internal/datadir/*.go", "!$test"]
          list-mode: lax
          deny: *layers
        setting:
          files: ["${base-path}/internal/setting/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/capsync/capsync/internal/text$
          deny: *layers
        text:
          files: ["${base-path}/internal/text/*.go", "!$test"]
          list-mode: lax
          deny: *layers
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
