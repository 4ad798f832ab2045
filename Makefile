# Every target but test-race compiles with the same flags: each other set compiles Kubernetes all over again.
export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# gitVersion is that of Kubernetes, which the scheduler framework and the sandbox's API server go by.
KUBERNETES := $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2 }' go.mod)
LDFLAGS := -s -w -X muster.dev/muster/internal/version.release=$(VERSION) -X k8s.io/component-base/version.gitVersion=$(KUBERNETES)
BUILD := go build -buildvcs=false -ldflags '$(LDFLAGS)'
# Many packages start a control plane of their own, which keeps one core busy.
TEST := go test -p 2 -timeout 40m
TAGS := chaos,e2e,spark
RACE_BIN := $(CURDIR)/.cache/race

PLATFORMS ?= linux/amd64 linux/arm64
CLI_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# IMAGE is a repository of yours, with no tag. Where it is set, `make image` pushes to it.
IMAGE ?=

.DEFAULT_GOAL := help
.PHONY: help build demo sandbox test test-spark test-e2e test-race test-chaos soak bench lint manifests image-programs image dist clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/muster-scheduler, bin/muster and bin/muster-sandbox
	@echo "Building Muster. The first build compiles Kubernetes and takes 5 to 10 minutes; later ones take seconds."
	$(BUILD) -o bin/ ./cmd/...

demo: build ## Show competing applications on a private control plane, then exit
	@bin/muster-sandbox demo

sandbox: build ## Keep a private control plane up, for kubectl and spark-submit
	@bin/muster-sandbox up

test: ## Run the unit, property and integration tests (needs only Go)
	$(TEST) ./...
	go test -C hack/image ./...

test-spark: ## Run real Spark against Muster (needs $SPARK_HOME, or micromamba, mamba or conda)
	hack/spark-test.sh

test-e2e: ## Test the console, the alerts and the chart (needs chromium, prometheus, promtool and helm)
	$(TEST) -tags e2e -count 1 ./test/e2e/...

test-race: ## Run the unit tests, and the scheduler of the integration tests, under the race detector (needs a C compiler)
	$(BUILD) -o '$(RACE_BIN)/' ./cmd/muster-sandbox ./cmd/muster
	CGO_ENABLED=1 $(BUILD) -race -o '$(RACE_BIN)/' ./cmd/muster-scheduler
	CGO_ENABLED=1 MUSTER_TEST_BIN='$(RACE_BIN)' $(TEST) -race ./pkg/... ./internal/...
	GORACE=halt_on_error=1 MUSTER_TEST_BIN='$(RACE_BIN)' $(TEST) -count 1 ./test/integration/...

test-chaos: ## Run 500 applications through kills of the leader, lost nodes and failing writes
	$(TEST) -tags chaos -count 1 ./test/chaos

soak: ## Run a long simulation through the admission logic
	go test ./pkg/admission -run TestSoak -soak -timeout 60m

bench: ## Compare Muster's speed with the stock scheduler's
	hack/bench.sh

lint: ## Check the Go code, its tests and the console's types (needs golangci-lint and Node.js)
	go vet -tags $(TAGS) ./...
	go vet -C hack/image ./...
	golangci-lint run --build-tags $(TAGS) ./...
	cd hack/image && golangci-lint run ./...
	hack/console-check.sh

manifests: ## Generate manifests/ from the chart (needs helm)
	hack/manifests.sh

image-programs:
	for platform in $(PLATFORMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -o .cache/image/$$platform/ ./cmd/muster-scheduler ./cmd/muster || exit; \
	done

image: image-programs ## Build dist/muster-image.tar for PLATFORMS with no Docker engine, and push it if IMAGE is set
	go run -C hack/image . -programs '$(CURDIR)/.cache/image' -license '$(CURDIR)/LICENSE' -version '$(VERSION)' \
		-out '$(CURDIR)/dist/muster-image.tar' -push '$(IMAGE)' $(PLATFORMS)

dist: ## Build archives of the CLI for CLI_PLATFORMS, and of the chart, in dist/ (needs helm)
	for platform in $(CLI_PLATFORMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -o .cache/cli/$$platform/ ./cmd/muster || exit; \
	done
	IMAGE='$(IMAGE)' hack/dist.sh '$(VERSION)' .cache/cli $(CLI_PLATFORMS)

clean: ## Remove what the other targets built
	rm -rf bin dist .cache
