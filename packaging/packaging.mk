# make install [PREFIX=/usr/local] [DESTDIR=]   the program, its units, manual and examples
# make deb [REVISION=1]                         build/hboned_VERSION-REVISION_ARCHITECTURE.deb
#          [DEBFULLNAME= DEBEMAIL=]             its maintainer, if not the last commit's author

PREFIX ?= /usr/local
ROOT = $(DESTDIR)$(PREFIX)

.PHONY: install uninstall deb
install: optimised
	install -D -t "$(ROOT)/bin" $(BUILD)/hboned
	install -D -t "$(ROOT)/share/hboned" certs/make-certs.sh
	install -D -m 644 -t "$(ROOT)/share/hboned" config/schema.json systemd/namespaces.conf
	install -D -m 644 -t "$(ROOT)/share/doc/hboned" docs/*.md CHANGELOG.md
	install -D -m 644 -t "$(ROOT)/share/doc/hboned/examples" config/examples/*
	install -D -m 644 -t "$(ROOT)/share/hboned/monitoring" config/monitoring/*
	install -D -m 644 -t "$(ROOT)/share/man/man8" packaging/hboned.8
	install -D -m 644 packaging/completion.sh "$(ROOT)/share/bash-completion/completions/hboned"
	install -D -m 644 systemd/hboned.sysusers "$(ROOT)/lib/sysusers.d/hboned.conf"
	install -D -m 644 -t "$(ROOT)/lib/systemd/system" systemd/*.service
	sed -i 's|/usr/bin/hboned|$(PREFIX)/bin/hboned|' "$(ROOT)"/lib/systemd/system/hboned*.service

uninstall:
	cd "$(ROOT)" && $(RM) -r bin/hboned share/hboned share/doc/hboned share/man/man8/hboned.8 \
		share/bash-completion/completions/hboned lib/sysusers.d/hboned.conf \
		$(addprefix lib/systemd/system/,$(notdir $(wildcard systemd/*.service)))

REVISION ?= 1
DEB = $(BUILD)/hboned_$(VERSION)-$(REVISION)_$(shell dpkg --print-architecture).deb
DEB_TREE := $(BUILD)/deb
deb:
	$(RM) -r $(DEB_TREE)
	+@$(MAKE) -s install PREFIX=/usr DESTDIR=$(DEB_TREE)/root
	packaging/make-deb.sh $(DEB_TREE) $(BUILD)/hboned.map $(VERSION)-$(REVISION) $(DEB)
