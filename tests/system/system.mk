# Tests of what is shipped. CI runs test-package; see docs/testing.md.
SYSTEM := $(BUILD)/system
SYSTEM_PYTEST = $(PYTHON) -m pytest -q $(PYTEST_ARGS)
DEBIAN = mmdebstrap --quiet --aptopt='Acquire::Languages "none"' $(1) $(or $(2),bookworm) $@.new && \
	mv $@.new $@
comma_list = $(subst $(eval) ,$(comma),$(strip $(1)))

.PHONY: test-package test-reproducible test-debian test-image test-hosts
test-package: deb
	PACKAGE=$(DEB) $(SYSTEM_PYTEST) tests/system/test_package.py tests/system/test_sbom.py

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
# The image is built twice, the second time from a copy with other dates and modes.
IMAGE_RELEASE ?= bookworm
IMAGE_BASE := base-$(IMAGE_RELEASE)
BUILDAH = BUILDAH_ISOLATION=chroot buildah --root $(abspath $(SYSTEM))/images
BUILD_IMAGE = $(BUILDAH) build --timestamp 0 --build-arg BASE=localhost/$(IMAGE_BASE) \
	$(if $(BORINGSSL),--build-context boringssl=$(BORINGSSL)) \
	$(if $(BORINGSSL_VERSION),--build-arg BORINGSSL_VERSION='$(BORINGSSL_VERSION)')
test-image: $(SYSTEM)/$(IMAGE_BASE).imported
	$(BUILD_IMAGE) --no-cache --tag hboned .
	$(RM) -r $(SYSTEM)/copy && umask 077 && mkdir $(SYSTEM)/copy && \
		tar --create --exclude=./build --exclude=./.git . | \
		tar --extract --touch --no-same-permissions --directory=$(SYSTEM)/copy
	$(BUILD_IMAGE) --no-cache --tag again $(SYSTEM)/copy
	$(RM) $(SYSTEM)/again.tar && $(BUILDAH) push --quiet again oci-archive:$(SYSTEM)/again.tar
	$(RM) $(SYSTEM)/image.tar && $(BUILDAH) push --quiet hboned oci-archive:$(SYSTEM)/image.tar
	IMAGE=$(SYSTEM)/image.tar IMAGE_AGAIN=$(SYSTEM)/again.tar \
		$(SYSTEM_PYTEST) tests/system/test_image.py

$(SYSTEM)/$(IMAGE_BASE).imported: | $(SYSTEM)/$(IMAGE_BASE)
	container=$$($(BUILDAH) from scratch) && $(BUILDAH) add --quiet $$container $| / && \
		$(BUILDAH) commit --quiet --rm $$container $(IMAGE_BASE)
	touch $@

$(SYSTEM)/$(IMAGE_BASE):
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=apt,$(IMAGE_RELEASE))

# The machines have no network beyond each other, so what the package needs waits in apt's cache.
test-hosts: deb | $(SYSTEM)/machine
	cp $(DEB) $(SYSTEM)/machine/root/hboned.deb
	chroot $(SYSTEM)/machine sh -c \
		'apt-get -qq update && apt-get -qq install --download-only /root/hboned.deb'
	HBONED=$(BUILD)/hboned MACHINE=$(SYSTEM)/machine $(SYSTEM_PYTEST) tests/system/test_hosts.py

$(SYSTEM)/machine:
	mkdir -p $(@D) && $(RM) -r $@.new && $(call DEBIAN,--variant=apt \
		--include=$(call comma_list,systemd-sysv dbus iproute2 openssh-server openssh-client postgresql) \
		--aptopt='APT::Install-Recommends "false"')

include tests/system/arm64/arm64.mk
