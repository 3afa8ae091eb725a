find_files = $(sort $(shell find $(wildcard $(1)) -name '$(2)'))
SOURCE_FOLDERS := $(filter-out build/,$(wildcard */))
C_FILES := $(call find_files,daemon tests,*.[ch])
SHELL_FILES := .ci/run $(call find_files,$(SOURCE_FOLDERS),*.sh)
SHIPPED_PYTHON := $(call find_files,$(filter-out tests/,$(SOURCE_FOLDERS)),*.py)
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
VENV := build/venv

.PHONY: lint lint-tools lint-format lint-includes lint-python lint-shell lint-tidy format
lint:
	+@$(PARALLEL_MAKE) -s --keep-going --output-sync \
		lint-format lint-includes lint-python lint-shell lint-tidy

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-includes:
	@$(PYTHON) tests/lint/include_order.py daemon

lint-python: lint-tools
	@$(VENV)/bin/ruff check --quiet .
	@$(VENV)/bin/ruff format --quiet --diff $(call find_files,$(SOURCE_FOLDERS),*.py)
	@$(VENV)/bin/mypy --no-error-summary tests/lint/include_order.py $(SHIPPED_PYTHON)

lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)

lint-tidy: $(TIDY_STAMPS)

$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy \
		| $(GENERATED) $(BUILD)/generated/library_versions.h
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(PREPROCESS) -fno-caret-diagnostics
	@touch $@

format: lint-tools
	clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --quiet --select I --fix .
	$(VENV)/bin/ruff format --quiet $(call find_files,$(SOURCE_FOLDERS),*.py)

lint-tools: $(VENV)/installed
$(VENV)/installed: tests/lint/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
