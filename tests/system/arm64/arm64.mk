# The libraries are only unpacked, so the machine needs no second architecture.
ARM64 := $(abspath $(SYSTEM))/arm64
ARM64_LIBRARIES = libcmocka-dev \
	$(filter-out libipsec-mb-dev,$(filter %-dev,$(shell $(MAKE) -s -f deps.mk packages all)))
ARM64_MAKE = $(PARALLEL_MAKE) -s BUILD=$(BUILD)/arm64 CC=aarch64-linux-gnu-gcc \
	AR=aarch64-linux-gnu-ar SYSROOT=$(ARM64)
# Some arm64 kernels have 64 KiB pages. With those, qemu leaves a forked child its parent's thread
# id, so confinement_test, whose children signal their main thread, runs with small pages only.
LARGE_PAGE_TESTS = $(filter-out %/confinement_test,$(UNIT_TESTS:$(BUILD)/%=$(BUILD)/arm64/%))
.PHONY: test-arm64 test-arm64-kernel
test-arm64: | $(ARM64)
	+$(ARM64_MAKE) test-programs
	+$(ARM64_MAKE) unit EMULATOR='qemu-aarch64 -L $(ARM64)'
	+@$(ARM64_MAKE) unit EMULATOR='qemu-aarch64 -L $(ARM64) -p 65536' UNIT_TESTS='$(LARGE_PAGE_TESTS)'

$(ARM64):
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=extract --architectures=arm64 \
		--include=$(call comma_list,$(ARM64_LIBRARIES)))
	find $@ -type l -lname '/*' -exec sh -c 'ln -sfn "$@$$(readlink "$$0")" "$$0"' {} \;

# qemu-user applies no seccomp filter, so the filter's tests run in an emulated machine.
GUEST := $(SYSTEM)/arm64-guest
GUEST_PACKAGES = $(shell $(MAKE) -s -f deps.mk guest-packages)
GUEST_PROGRAMS = $(addprefix $(BUILD)/arm64/,hboned hboned-probed faults.so) $(GUEST_UNIT_TESTS)
GUEST_UNIT_TESTS = $(patsubst %.c,$(BUILD)/arm64/%,$(wildcard tests/unit/*confine*_test.c))
ARM64_TESTS ?= tests/system/arm64/test_filter.py tests/e2e/test_confinement.py tests/e2e/test_vm.py \
	tests/e2e/test_host.py::test_hosts_talk_through_a_tunnel_and_the_server_sees_the_client
test-arm64-kernel: $(GUEST)/root.cpio | $(ARM64)
	+$(ARM64_MAKE) $(GUEST_PROGRAMS)
	tests/system/arm64/boot.sh $(GUEST) '$(GUEST_PROGRAMS)' \
		$(ARM64_TESTS) $(PYTEST_ARGS)

$(GUEST)/root.cpio: tests/system/arm64/pack-root.sh | $(GUEST)/root
	$< $| $@

$(GUEST)/root:
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=extract --architectures=arm64 \
		--include=$(call comma_list,$(GUEST_PACKAGES) $(ARM64_LIBRARIES)))
