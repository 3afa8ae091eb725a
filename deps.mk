# `make deps GOAL...` installs what those goals need, and only then makes them, also under -j.
# Alone, it installs what .ci/run needs. It starts and enables no service.

BUILD_PACKAGES := build-essential android-libboringssl-dev libnghttp2-dev libev-dev libjansson-dev \
	libprotobuf-c-dev protobuf-c-compiler protobuf-compiler libprotobuf-dev libyaml-dev \
	libc-ares-dev libhttp-parser-dev libseccomp-dev libmnl-dev zlib1g-dev \
	$(if $(filter amd64,$(shell dpkg --print-architecture)),libipsec-mb-dev)
RUN_PACKAGES := iproute2 nftables openssl
TESTBED_PACKAGES := $(RUN_PACKAGES) python3-pytest python3-pytest-xdist \
	python3-pytest-timeout python3-cryptography python3-h2 python3-grpcio python3-protobuf \
	python3-yaml python3-jsonschema python3-dnspython python3-prometheus-client
TEST_PACKAGES := $(TESTBED_PACKAGES) libcmocka-dev bind9-dnsutils conntrack curl iptables \
	mount musl-tools prometheus python3-pip
CLANG_PACKAGES := clang libclang-rt-dev libcmocka-dev
SYSTEM_TEST_PACKAGES := $(TESTBED_PACKAGES) mmdebstrap

# What the emulated arm64 machine runs on. It is unpacked, never installed.
GUEST_PACKAGES := $(TESTBED_PACKAGES) linux-image-cloud-arm64 bash bind9-dnsutils conntrack \
	coreutils curl dash iptables kmod mount netbase protobuf-compiler util-linux

# What each goal needs beside BUILD_PACKAGES.
NEEDS_install := $(RUN_PACKAGES)
NEEDS_deb := python3
NEEDS_demo := $(RUN_PACKAGES) curl python3 redis-server redis-tools tcpdump
NEEDS_unit := libcmocka-dev
NEEDS_reference := libcmocka-dev
NEEDS_test-programs := libcmocka-dev
NEEDS_replay := $(TESTBED_PACKAGES) libcmocka-dev
NEEDS_fuzz := $(TESTBED_PACKAGES) $(CLANG_PACKAGES)
NEEDS_test := $(TEST_PACKAGES)
NEEDS_e2e := $(TEST_PACKAGES)
NEEDS_test-e2e := $(TEST_PACKAGES)
NEEDS_test-threads := $(TEST_PACKAGES)
NEEDS_test-slow := $(TEST_PACKAGES)
NEEDS_coverage := $(TEST_PACKAGES) gcovr
NEEDS_soak := $(TESTBED_PACKAGES)
NEEDS_bench := $(TESTBED_PACKAGES) haproxy nginx redis-server redis-tools strace wrk
NEEDS_format := clang-format python3-venv
NEEDS_lint := $(NEEDS_format) $(CLANG_PACKAGES) clang-tidy shellcheck
NEEDS_test-package := $(TESTBED_PACKAGES) bash-completion git man-db systemd
NEEDS_released := git uthash-dev
NEEDS_test-reproducible := $(TESTBED_PACKAGES) git libfaketime locales
NEEDS_test-debian := $(SYSTEM_TEST_PACKAGES) git systemd-container
NEEDS_test-image := $(SYSTEM_TEST_PACKAGES) buildah
NEEDS_test-hosts := $(SYSTEM_TEST_PACKAGES) systemd-container tcpdump
NEEDS_test-arm64 := mmdebstrap gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
NEEDS_test-arm64-kernel := $(NEEDS_test-arm64) cpio kmod python3 qemu-system-arm

LATER_GOALS := $(filter-out deps packages guest-packages,$(MAKECMDGOALS))
GOALS := $(or $(LATER_GOALS),released test lint test-package demo bench) \
	$(if $(SYSTEM_TESTS),test-reproducible test-debian test-image test-hosts test-arm64-kernel)
# A goal with no row, such as bench-scale or fuzz-dns, has that of its first word.
needs = $(or $(NEEDS_$(1)),$(NEEDS_$(firstword $(subst -, ,$(1)))))
PACKAGES := $(sort $(BUILD_PACKAGES) $(foreach goal,$(GOALS),$(call needs,$(goal))))

.PHONY: $(MAKECMDGOALS)
deps:
	packaging/install-packages.sh $(PACKAGES)
	$(MAKE) --no-print-directory $(or $(LATER_GOALS),lint-tools test-tools)

# `make -f deps.mk packages GOAL...` only lists them.
packages:
	@echo $(PACKAGES)

guest-packages:
	@echo $(GUEST_PACKAGES)

$(LATER_GOALS): $(filter deps,$(MAKECMDGOALS))
	@:
