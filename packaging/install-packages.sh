#!/bin/sh
# Usage: install-packages.sh PACKAGE...
# Installs Debian packages, and neither starts nor enables the services in them.
#
# Packages do both through a few helpers, which they find on dpkg's PATH. For this one run, links to
# this script come first there. Nothing of the machine's own is touched, such as policy-rc.d.
set -eu
system_path=/usr/sbin:/usr/bin:/sbin:/bin
helper=${0##*/}

# Services are recorded as disabled. With no record, a package's next upgrade would enable them.
case $helper in
invoke-rc.d | deb-systemd-invoke)
    exit 0
    ;;
update-rc.d | deb-systemd-helper | systemctl)
    for word; do
        case $helper:$word in
        update-rc.d:defaults) word=defaults-disabled ;;
        deb-systemd-helper:enable) word=update-state ;;
        systemctl:enable | systemctl:preset* | systemctl:*start) exit 0 ;;
        esac
        shift
        set -- "$@" "$word"
    done
    PATH=$system_path exec "$helper" "$@"
    ;;
esac

helpers=$(mktemp -d)
trap 'rm -r "$helpers"' EXIT
for helper in invoke-rc.d deb-systemd-invoke update-rc.d deb-systemd-helper systemctl; do
    ln -s "$(realpath "$0")" "$helpers/$helper"
done
apt="apt-get -q -o DPkg::Lock::Timeout=120"
$apt update
DEBIAN_FRONTEND=noninteractive $apt -o "DPkg::Path=$helpers:$system_path" \
    install -y --no-install-recommends --no-upgrade "$@"
