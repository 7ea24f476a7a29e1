.DEFAULT_GOAL := help
.PHONY: help build demo demo-agents test worlds test-clients test-interop test-package test-systemd test-upgrade portable lint fuzz bench bench-agents bench-scale package race-build servers clean

REGISTRY ?= etcd
FUZZTIME ?= 10s
PACKAGES ?= ./...
WORLDS ?= 1-2000
RELEASE ?= afd00d3

export PATH := $(PATH):$(CURDIR)/.tools/bin

PLAIN := CAPSYNC_BIN='$(CURDIR)/bin/capsync'
# By default, a program that is built with -race sleeps for a second as it exits.
RACE := CAPSYNC_BIN='$(CURDIR)/bin/capsync-race' GORACE=atexit_sleep_ms=0
# The tests run programs whose changes Go's test cache doesn't see.
TEST := go test -count 1 -p 2 -timeout 30m
PORTABLE := ./client ./guard ./receipt
BENCH := go test -run '^$$' -bench .

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

build: ## Build bin/capsync
	go build -o bin/capsync ./cmd/capsync

demo: build ## Run the same load with and without capsync (REGISTRY=etcd or consul)
	@$(if $(filter consul,$(REGISTRY)),scripts/tools.sh consul)
	$(PLAIN) go run ./examples/demo -registry $(REGISTRY)

demo-agents: build ## Run a fleet of agents on mock OpenAI deployments, with and without capsync
	$(PLAIN) go run ./examples/demo-agents

test: servers race-build ## Run the tests with the race detector, installing what they need (PACKAGES=./...)
	@scripts/apt.sh chromium curl dig haproxy node systemd-analyze
	@scripts/python.sh httpx
	@scripts/tools.sh promtool tinyproxy
	$(RACE) $(TEST) -race -parallel 8 $(PACKAGES)
	$(TEST) -run 'TestWorlds|TestNoOrder' ./internal/core # one goroutine each, and too slow with -race

worlds: ## Judge the core on seeded worlds, and print the worst (WORLDS=1-2000, or WORLD=SEED for one's course)
	@go test ./internal/core -v -timeout 60m -run 'TestWorlds$$' $(if $(WORLD),-world $(WORLD),-worlds $(WORLDS))

test-clients: race-build ## Test the clients with real SDKs, and lint those for Python and JavaScript
	e2e/agents/install.sh
	e2e/agents/lint.sh
	$(RACE) $(TEST) -race -tags interop -parallel 4 ./e2e/agents/

test-interop: servers race-build ## Test behind HAProxy, nginx, Traefik and Express
	e2e/interop/install.sh
	$(RACE) $(TEST) -race -tags interop ./e2e/interop/

test-package: servers ## Build the packages, install them outside the checkout, and test them
	@scripts/apt.sh git dpkg rpm
	@scripts/tools.sh nfpm
	$(TEST) -tags package -run Package ./e2e/ops/

test-systemd: ## Test the .deb under a real systemd, in qemu (as root, on amd64 Debian; not part of CI)
	@scripts/apt.sh git debootstrap mkfs.ext4 qemu-system-x86_64
	@scripts/tools.sh consul nfpm
	$(TEST) -v -timeout 60m -tags systemd ./e2e/ops/boot/

test-upgrade: servers build bin/capsync-$(RELEASE) ## Run the last release's daemon beside today's (needs git history; not part of CI)
	mkdir -p bin/release
	cp bin/capsync-$(RELEASE) bin/release/capsync
	git show $(RELEASE):packaging/consul/catalog.hcl >bin/release/catalog.hcl
	$(PLAIN) $(TEST) -tags upgrade -run Upgrade ./e2e/compat/

lint: ## Run go vet and golangci-lint, on the tests too
	@scripts/tools.sh golangci-lint
	go vet -tags interop,package,screenshot,systemd,guest,upgrade ./...
	golangci-lint run ./...

portable: ## Check that the libraries build for Windows and macOS
	GOOS=windows go build $(PORTABLE)
	GOOS=darwin go build $(PORTABLE)

fuzz: ## Run each fuzz target for FUZZTIME (10s)
	@set -e; grep -rHoE --include '*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		echo "$$target in $${file%/*}"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) "$${file%/*}"; \
	done

bench: servers build ## Measure routing and overrides on real Consul, the parsers and the guard
	@PATH="$$PATH:/usr/sbin" scripts/apt.sh haproxy
	@scripts/tools.sh nginx-mainline traefik
	$(BENCH) -benchmem ./probe ./guard
	$(PLAIN) $(BENCH) -benchtime 20x ./e2e/ops/
	$(PLAIN) $(BENCH) -benchtime 25x ./e2e/consul/
	$(PLAIN) $(BENCH) -benchtime 1x ./e2e/reports/
	$(PLAIN) $(BENCH) -benchtime 1x ./e2e/dns/
	$(PLAIN) $(BENCH) -benchtime 1x ./e2e/grants/
	$(PLAIN) $(BENCH) -benchtime 1x -timeout 60m ./e2e/limits/
	$(PLAIN) $(BENCH) -benchtime 1x -timeout 60m ./e2e/routing/

bench-agents: build ## Measure agents on capsync beside LiteLLM's Router and the SDK alone (needs micromamba; ARGS="-cases 500s")
	e2e/rivals/install.sh
	$(PLAIN) $(BENCH) -benchtime 1x -timeout 30m ./e2e/rivals/ $(ARGS)

bench-scale: servers build bin/capsync-941659c bin/capsync-$(RELEASE) ## Measure CPU and memory at up to 100,000 instances, beside earlier releases (needs git history)
	$(PLAIN) $(BENCH) -benchtime 1x -timeout 60m ./e2e/scale/
	$(PLAIN) $(BENCH) -benchtime 1x ./e2e/probing/

package: ## Build tarballs, .deb and .rpm for amd64 and arm64, and the clients' packages, into dist/ (VERSION=1.2.3)
	packaging/build.sh dist

clean: ## Remove bin/ and dist/
	rm -rf bin dist

# The daemon of an earlier commit.
bin/capsync-%:
	mkdir -p bin/_$*
	git archive $* | tar -x -C bin/_$*
	go build -C bin/_$* -o ../capsync-$* ./cmd/capsync
	rm -r bin/_$*

race-build:
	@scripts/apt.sh gcc
	go build -race -o bin/capsync-race ./cmd/capsync

servers:
	@command -v micromamba >/dev/null || scripts/apt.sh curl unzip
	@scripts/tools.sh consul coredns etcd
