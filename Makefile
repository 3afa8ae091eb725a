# make                    build/hboned, optimised and hardened
# make BORINGSSL=PREFIX   the same, on the BoringSSL installed under PREFIX
# make IPSEC_MB=0         with no second engine for records; see docs/builds.md
# make SANITIZE=address,undefined   an instrumented build, in a folder of its own
# make WERROR=1           warnings are errors, as in CI
# make install, make deb  see packaging/packaging.mk
# sudo make deps GOAL...  installs what those goals need, on Debian 12 or 13, and makes them
# sudo make demo          two nodes in network namespaces; KEEP=1 leaves them running
# sudo make test          see docs/testing.md, also for `make lint` and `make bench`

# The rest of this file asks the compiler questions, so it is read only once `deps` is done.
ifneq ($(filter deps,$(MAKECMDGOALS)),)
include deps.mk
else

VERSION := 0.1.0
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))

ifdef BORINGSSL
TLS_INCLUDE := $(BORINGSSL)/include
TLS_LIBRARY := $(firstword $(dir $(wildcard $(BORINGSSL)/lib*/libssl.*)))
TLS_RUNTIME := -Wl,--as-needed -lstdc++
TLS_VERSION := $(or $(BORINGSSL_VERSION),unnamed)
else
TLS_INCLUDE := $(SYSROOT)/usr/include/android
TLS_LIBRARY := /usr/lib/$(shell $(CC) -print-multiarch)/android
TLS_VERSION = $(shell dpkg-query --show --showformat='$${Version}' android-libboringssl-dev)
endif

# Debian's BoringSSL has no AES-GCM for VAES. Of Intel's library only that is linked.
IPSEC_MB ?= $(if $(BORINGSSL),0,$(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),1,0))
ifeq ($(IPSEC_MB),1)
ENGINE_FLAG := -DHBONED_IPSEC_MB
ENGINE_PART := $(BUILD)/ipsec_mb_part.o
endif

# For a cross compiler: a folder in which the target's Debian packages are unpacked.
ifdef SYSROOT
TARGET_FOLDERS := $(addprefix $(SYSROOT),$(TLS_LIBRARY) $(addsuffix /$(shell $(CC) -print-multiarch),/usr/lib /lib))
override CPPFLAGS += --sysroot=$(SYSROOT)
override LDFLAGS += --sysroot=$(SYSROOT) $(foreach folder,$(TARGET_FOLDERS),-L$(folder) -Wl,-rpath-link,$(folder))
endif

WARNINGS := -Wall -Wextra$(if $(filter 1,$(WERROR)), -Werror) -Wshadow -Wformat=2 -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes
ifdef SANITIZE
MODE := -O1 -DSANITIZED -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
else
MODE := -O2 -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection
# The result is the same wherever the source lies.
MODE += -ffile-prefix-map="$$PWD"=.
endif
PREPROCESS := -std=c11 -D_GNU_SOURCE -DHBONED_VERSION='"$(VERSION)"' $(ENGINE_FLAG) -Idaemon \
	-isystem $(BUILD)/generated -isystem $(TLS_INCLUDE) $(CPPFLAGS)
# libev's macros cast between watcher types, hence no strict aliasing.
COMPILE := $(CC) $(PREPROCESS) -g -fPIE -fno-strict-aliasing -pthread $(WARNINGS) $(MODE) $(CFLAGS)
LINK := $(CC) -pie -pthread $(MODE) -Wl,-z,relro,-z,now -Wl,--as-needed $(CFLAGS) $(LDFLAGS)
LIBRARIES := -L$(TLS_LIBRARY) -Wl,-rpath,$(TLS_LIBRARY) -lssl -lcrypto $(TLS_RUNTIME) \
	-lnghttp2 -lev -ljansson -lprotobuf-c -lyaml -lcares -lresolv -lhttp_parser -lseccomp -lmnl -lz -lm

# `wildcard` sorts by the locale, and the order of the objects decides the program's bytes.
SCHEMAS := $(sort $(wildcard daemon/*/*.proto daemon/*/*/*.proto))
GENERATED := $(SCHEMAS:daemon/%.proto=$(BUILD)/generated/%.pb-c.c)
SOURCES := $(sort $(wildcard daemon/*/*.c daemon/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(GENERATED:.c=.o) $(ENGINE_PART)

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:
all: $(BUILD)/hboned

# The map tells the SBOM what was linked statically.
$(BUILD)/hboned: $(BUILD)/daemon/main.o $(BUILD)/libhboned.a Makefile
	$(LINK) -Wl,-Map=$@.map -o $@ $(filter-out Makefile,$^) $(LIBRARIES)
	$(if $(ENGINE_PART),cat $(ENGINE_PART).map >>$@.map)

$(BUILD)/ipsec_mb_part.o: $(BUILD)/daemon/tls/ipsec_mb.o packaging/take-ipsec-mb.sh
	packaging/take-ipsec-mb.sh $< $@ $(CC) $(LDFLAGS)

$(BUILD)/libhboned.a: $(OBJECTS)
	$(RM) $@ && $(AR) qcsD $@ $^

$(BUILD)/generated/%.pb-c.c: daemon/%.proto
	@mkdir -p $(@D)
	protoc --proto_path=daemon --c_out=$(BUILD)/generated $<

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c $(BUILD)/flags | $(GENERATED)
	$(COMPILE) -c -o $@ $<

$(BUILD)/%.o: %.c $(BUILD)/flags | $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) -MD -MP -c -o $@ $<

$(BUILD)/daemon/capture/rules.o: $(wildcard config/capture*.nft)

$(BUILD)/daemon/cli/version.o: $(BUILD)/generated/library_versions.h
$(BUILD)/generated/library_versions.h: FORCE
	@mkdir -p $(@D)
	@lines=$$(printf '#define HBONED_%s_VERSION "%s"\n' BORINGSSL '$(TLS_VERSION)' \
		LIBMNL "$$(dpkg-query -Wf '$${Version}' libmnl-dev || echo unknown)"); \
		echo "$$lines" | cmp -s - $@ || echo "$$lines" >$@

# Rewritten only when the flags change, so that switching BoringSSL rebuilds everything.
$(BUILD)/flags: FORCE
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LIBRARIES)' | cmp -s - $@ || echo '$(COMPILE) $(LIBRARIES)' >$@
# Phony, since under .SECONDARY a missing file makes nothing out of date.
.PHONY: FORCE

.PHONY: demo
demo: optimised
	@HBONED=$(BUILD)/hboned demo/demo.sh

# Goals that build on the way use every core, unless -j says otherwise.
PARALLEL_MAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
.PHONY: optimised
optimised:
	+@$(PARALLEL_MAKE) -s all

clean:
	$(RM) -r build

include packaging/packaging.mk tests/system/system.mk tests/tests.mk tests/fuzz/fuzz.mk tests/lint/lint.mk
-include $(OBJECTS:.o=.d) $(wildcard $(BUILD)/daemon/main.d $(BUILD)/tests/*/*.d $(BUILD)/tests/*/*/*.d)

endif
