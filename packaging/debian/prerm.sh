#!/bin/sh
set -e
[ "$1" = remove ] || exit 0
if [ -d /run/systemd/system ]; then
    deb-systemd-invoke stop hboned.service hboned-guard.service hboned-capture.service
    systemctl --quiet disable hboned.service
fi
