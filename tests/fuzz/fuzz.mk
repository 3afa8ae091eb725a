# Each tests/fuzz/NAME_fuzz.c links with libFuzzer (make fuzz-NAME) or with replay.c (make replay).
FUZZ_NAMES := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
REPLAYS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/%_replay)
FUZZ_PARTS := $(BUILD)/tests/unit/libsupport.a $(BUILD)/libhboned.a
FUZZ_SECONDS ?= 60

$(BUILD)/seeds: tests/fuzz/seeds.py $(wildcard config/examples/* tests/samples/*.json tests/samples/*.yaml)
	$(RM) -r $@ && PYTHONPATH=tests/e2e $(PYTHON) $< $@

$(BUILD)/tests/fuzz/%_fuzz: $(BUILD)/tests/fuzz/%_fuzz.o $(FUZZ_PARTS)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

$(BUILD)/tests/fuzz/%_replay: $(BUILD)/tests/fuzz/%_fuzz.o $(BUILD)/tests/fuzz/replay.o $(FUZZ_PARTS)
	$(LINK) -o $@ $^ $(LIBRARIES) -lcmocka

fuzz-%: $(BUILD)/seeds FORCE
	+@$(PARALLEL_MAKE) -s CC=clang SANITIZE=address,undefined,fuzzer-no-link BUILD=$(BUILD)/fuzz \
		CFLAGS=-Wno-missing-field-initializers $(BUILD)/fuzz/tests/fuzz/$*_fuzz
	@mkdir -p $(BUILD)/fuzz/corpus/$*
	cd $(BUILD)/fuzz && tests/fuzz/$*_fuzz -max_total_time=$(FUZZ_SECONDS) corpus/$* ../seeds/$*

.PHONY: replay
test-programs: $(REPLAYS)
replay: $(REPLAYS) $(BUILD)/seeds
	@failed=0; for name in $(FUZZ_NAMES); do \
		$(BUILD)/tests/fuzz/$${name}_replay $(BUILD)/seeds/$$name/* || \
		{ echo "FAILED program $${name}_replay"; failed=1; }; done; exit $$failed
