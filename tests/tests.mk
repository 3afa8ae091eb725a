# Each tests/unit/NAME_test.c is one cmocka program. Other files there are shared by all of them.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_test.c,$(wildcard tests/unit/*.c)))

$(BUILD)/tests/unit/libsupport.a: $(UNIT_SUPPORT)
	@mkdir -p $(@D)
	$(RM) $@ && $(AR) qcsD $@ $^

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(BUILD)/tests/unit/libsupport.a $(BUILD)/libhboned.a
	$(LINK) -o $@ $^ $(LIBRARIES) -lcmocka

.PHONY: unit
unit: $(UNIT_TESTS)
	@failed=0; for test in $^; do $$test || failed=1; done; exit $$failed
