# Everything is compiled the one way, so that builds and tests share Go's cache.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath
# sudo leaves Go off the PATH, and su runc.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/local/go/bin:/usr/sbin
# The linter's findings name files by absolute path, so checkouts cannot share its cache.
export GOLANGCI_LINT_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/golangci-lint/$(firstword $(shell pwd -P | cksum))

TAGS := e2e,airgap,images,page,vm,faults,settings,lifecycle,bench,install,manual
DEMO := .demo/cluster.yaml

.PHONY: certificates demo-setup demo-build demo-modules demo-stdlib test-fresh
.PHONY: bench build dist test-install demo demo-down setup lint test test-unit test-images test-page test-manual test-airgap test-settings test-vm test-faults test-faults-all test-lifecycle

# The compiler is faster when it collects garbage late. Kiln's own packages and links fit in this limit.
ifeq ($(GOGC)$(GOMEMLIMIT),)
build demo-stdlib: export GOGC := off
build demo-stdlib: export GOMEMLIMIT := 768MiB
endif

certificates:
	@.ci/setup certificates

build:
	go build -o bin/kiln ./cmd/kiln
	GOOS=linux go build -buildvcs=false -ldflags '-s -w' -o bin/kiln-boot ./cmd/kiln-boot

dist:
	.ci/dist

demo: certificates
	@$(MAKE) --no-print-directory -j3 demo-setup demo-build
	@test -f $(DEMO) || bin/kiln init $(dir $(DEMO))
	bin/kiln -f $(DEMO) lab up

# It is the first job, and so has the terminal: sudo asks before the long wait.
demo-setup:
	.ci/setup demo

demo-build: demo-modules demo-stdlib
	@$(MAKE) --no-print-directory build

# Go downloads as many modules at once as it has processors, and compiles nothing until it has all.
demo-modules:
	@GOMAXPROCS=16 go list -deps ./cmd/... >/dev/null 2>&1 || true

demo-stdlib:
	@go build net/http

demo-down: build
	bin/kiln -f $(DEMO) lab down

setup:
	.ci/setup test

lint: certificates
	.ci/setup lint
	go vet -tags $(TAGS) ./...
	GOOS=darwin go vet ./cmd/kiln
	golangci-lint run --build-tags $(TAGS) ./...

# ROWS selects tests of test/bench by name. The figures collect in out/bench.md and out/bench.json.
# THEN names targets that DemoFresh also makes, in the same new Debian.
ROWS := .
RUNS := 3

bench: build
	.ci/setup bench
	go test -tags bench -count=1 -timeout 0 -v ./test/bench -run '$(ROWS)' $(if $(findstring Demo,$(ROWS)),,-skip Demo) -runs $(RUNS) -then '$(THEN)'
	@cat out/bench.md

test-unit: setup
	go test ./...

# Without -v, which would scatter a failed test's output among the others'.
test: test-unit build
	go test -tags e2e -count=1 -timeout 60m ./test/e2e

test-images: build setup
	go test -tags images -count=1 -timeout 60m -v ./test/e2e

test-airgap: build setup
	.ci/setup airgap
	go test -tags airgap -count=1 -timeout 60m -v ./test/airgap

test-manual: build setup
	.ci/setup airgap
	go test -tags manual -count=1 -timeout 60m -v ./test/manual

test-page: build
	.ci/setup page
	go test -tags page -count=1 -timeout 15m -v ./test/page

test-settings: build setup
	.ci/setup settings
	go test -tags settings -count=1 -timeout 30m -v ./test/settings

test-vm: build setup
	.ci/setup vm
	go test -tags vm -count=1 -timeout 3h -v ./test/vm

# A selection that takes 30 minutes at most.
FAULTS := TestTopology/virtual-ip|TestWinnerDiesAndComesBack|TestWinnerIsFrozen|TestLearnerDiesForGood|TestRendezvousLosesAMember|TestEveryNodeLosesPower

test-faults: build setup
	go test -tags faults -count=1 -timeout 30m -v ./test/faults -run '$(FAULTS)'

# Run again, it skips the scenarios that have passed on this source tree.
test-faults-all: build setup
	go test -tags faults -count=1 -timeout 6h -v ./test/faults -resume

test-lifecycle: build setup
	go test -tags lifecycle -count=1 -timeout 2h -v ./test/lifecycle

test-install: build setup
	go test -tags install -count=1 -timeout 90m -v ./test/e2e

# Makes TARGETS in a new Debian with empty caches, or with BORROW=1 with this machine's.
TARGETS := demo test

test-fresh:
	.ci/setup fresh
	.ci/fresh $(if $(BORROW),--borrow) $(TARGETS)
