#!/bin/sh
set -e
if [ "$1" = purge ]; then
    rm -rf /var/lib/hboned
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi
