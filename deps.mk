# `make deps [GOAL...]` installs packages, and only then makes the other goals, also under -j.
# Alone, it also fetches the linters from PyPI, which no goal but `lint` needs.

BUILD_PACKAGES := build-essential android-libboringssl-dev libnghttp2-dev libev-dev libjansson-dev \
	libprotobuf-c-dev protobuf-c-compiler libprotobuf-dev libyaml-dev libc-ares-dev \
	libhttp-parser-dev libseccomp-dev zlib1g-dev uthash-dev
RUN_PACKAGES := iproute2 nftables openssl
DEMO_PACKAGES := curl redis-server redis-tools tcpdump util-linux
TEST_PACKAGES := libcmocka-dev iptables haproxy protobuf-compiler python3-pytest python3-pytest-xdist \
	python3-pytest-timeout python3-cryptography python3-h2 python3-grpcio python3-protobuf \
	python3-yaml python3-jsonschema python3-dnspython bind9-dnsutils prometheus \
	python3-prometheus-client conntrack libfaketime gcovr
BENCH_PACKAGES := nginx wrk
LINT_PACKAGES := clang clang-format clang-tidy libclang-rt-dev shellcheck python3-venv
PACKAGE_TEST_PACKAGES := systemd man-db bash-completion
# Only for the slow tests of tests/system: make deps SYSTEM_TESTS=1
SYSTEM_TEST_PACKAGES := mmdebstrap buildah systemd-container gcc-aarch64-linux-gnu \
	libc6-dev-arm64-cross qemu-user git
PACKAGES := $(BUILD_PACKAGES) $(RUN_PACKAGES) $(DEMO_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES) \
	$(BENCH_PACKAGES) $(PACKAGE_TEST_PACKAGES) $(if $(SYSTEM_TESTS),$(SYSTEM_TEST_PACKAGES))

APT := DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120
LATER_GOALS := $(filter-out deps build-deps build-packages,$(MAKECMDGOALS))

.PHONY: $(MAKECMDGOALS)
deps:
	$(APT) update
	$(APT) install -y --no-install-recommends $(PACKAGES)
	$(MAKE) --no-print-directory $(or $(LATER_GOALS),lint-tools)

# With `make -f deps.mk`: only what the daemon is built from.
build-deps:
	$(APT) install -y --no-install-recommends $(BUILD_PACKAGES)
build-packages:
	@echo $(BUILD_PACKAGES)

$(LATER_GOALS): deps
	@:
