#!/bin/sh
# Nothing is enabled or started, since there is no configuration yet.
set -e
[ "$1" = configure ] || exit 0
systemd-sysusers hboned.conf
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload
if systemctl --quiet is-active hboned-capture.service; then
    systemctl restart hboned-guard.service
fi
if systemctl --quiet is-active hboned.service; then
    # A reload hands every connection to the new program.
    deb-systemd-invoke reload hboned.service ||
        echo 'hboned: the old version still runs; see "journalctl -u hboned"' >&2
fi
