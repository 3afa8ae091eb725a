# Tests of what is shipped. All but test-package are too slow for CI; see docs/testing.md.
SYSTEM := $(BUILD)/system
SYSTEM_PYTEST = $(PYTHON) -m pytest -q $(PYTEST_ARGS)
DEBIAN = mmdebstrap --quiet --aptopt='Acquire::Languages "none"' $(1) $(or $(2),bookworm) $@.new && \
	mv $@.new $@
comma_list = $(subst $(eval) ,$(comma),$(strip $(1)))

.PHONY: test-package test-reproducible test-debian test-image test-hosts test-arm64
test-package: deb
	PACKAGE=$(DEB) $(SYSTEM_PYTEST) tests/system/test_package.py

test-reproducible:
	$(SYSTEM_PYTEST) tests/system/test_reproducible.py

# The machines have no network, so what `make deps demo` asks for waits in apt's cache.
FRESH := $(SYSTEM)/fresh-bookworm $(SYSTEM)/fresh-trixie
test-debian: | $(FRESH)
	for root in $(FRESH); do chroot $$root sh -c "apt-get -qq update && apt-get -qq install \
		--download-only --no-install-recommends $$($(MAKE) -s -f deps.mk packages demo)" || exit; done
	MACHINES='$(FRESH)' $(SYSTEM_PYTEST) tests/system/test_debian.py

$(SYSTEM)/fresh-%:
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=apt \
		--include=$(call comma_list,systemd-sysv dbus git make sudo),$*)

# The base is made here, so that no registry is needed. buildah keeps its layers beside it.
BUILDAH = BUILDAH_ISOLATION=chroot buildah --root $(abspath $(SYSTEM))/images
test-image: $(SYSTEM)/base.imported
	$(BUILDAH) build --layers --timestamp 0 --build-arg BASE=localhost/base --tag hboned \
		$(if $(BORINGSSL),--build-context boringssl=$(BORINGSSL)) .
	$(RM) $(SYSTEM)/image.tar && $(BUILDAH) push --quiet hboned oci-archive:$(SYSTEM)/image.tar
	IMAGE=$(SYSTEM)/image.tar $(SYSTEM_PYTEST) tests/system/test_image.py

$(SYSTEM)/base.imported: | $(SYSTEM)/base
	container=$$($(BUILDAH) from scratch) && $(BUILDAH) add --quiet $$container $| / && \
		$(BUILDAH) commit --quiet --rm $$container base
	touch $@

$(SYSTEM)/base:
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=apt)

# The machines have no network beyond each other, so what the package needs waits in apt's cache.
test-hosts: deb | $(SYSTEM)/machine
	cp $(DEB) $(SYSTEM)/machine/root/hboned.deb
	chroot $(SYSTEM)/machine sh -c \
		'apt-get -qq update && apt-get -qq install --download-only /root/hboned.deb'
	MACHINE=$(SYSTEM)/machine $(SYSTEM_PYTEST) tests/system/test_hosts.py

$(SYSTEM)/machine:
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=apt \
		--include=$(call comma_list,systemd-sysv dbus iproute2 openssh-server openssh-client postgresql) \
		--aptopt='APT::Install-Recommends "false"')

# The libraries are only unpacked, so the machine needs no second architecture.
ARM64 := $(abspath $(SYSTEM))/arm64
ARM64_LIBRARIES = $(filter %-dev,$(shell $(MAKE) -s -f deps.mk packages all)) libcmocka-dev
ARM64_MAKE = $(PARALLEL_MAKE) -s BUILD=$(BUILD)/arm64 CC=aarch64-linux-gnu-gcc \
	AR=aarch64-linux-gnu-ar SYSROOT=$(ARM64)
# Some arm64 kernels have 64 KiB pages. With those, qemu leaves a forked child its parent's thread
# id, so confinement_test, whose children signal their main thread, runs with small pages only.
LARGE_PAGE_TESTS = $(filter-out %/confinement_test,$(UNIT_TESTS:$(BUILD)/%=$(BUILD)/arm64/%))
test-arm64: | $(ARM64)
	+$(ARM64_MAKE) test-programs
	+$(ARM64_MAKE) unit EMULATOR='qemu-aarch64 -L $(ARM64)'
	+@$(ARM64_MAKE) unit EMULATOR='qemu-aarch64 -L $(ARM64) -p 65536' UNIT_TESTS='$(LARGE_PAGE_TESTS)'

$(ARM64):
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=extract --architectures=arm64 \
		--include=$(call comma_list,$(ARM64_LIBRARIES)))
	find $@ -type l -lname '/*' -exec sh -c 'ln -sfn "$@$$(readlink "$$0")" "$$0"' {} \;
