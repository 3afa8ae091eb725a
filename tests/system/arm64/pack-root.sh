#!/usr/bin/env bash
# Usage: pack-root.sh ROOT ARCHIVE
# Makes an initramfs of Debian packages that were unpacked in ROOT, but never configured.
set -euo pipefail
root=$1 archive=$2

depmod --basedir "$root" "$(ls "$root/lib/modules")"
# Under emulation, compiling the modules would take longer than the tests.
/usr/bin/python3 -m compileall -qq -s "$root" -p / "$root"/usr/lib/python3*
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
printf '%s localhost\n' 127.0.0.1 ::1 >"$root/etc/hosts"

(cd "$root" && find . \( -path ./boot -o -path ./usr/include -o -path ./usr/share/doc \
    -o -path ./usr/share/locale -o -name '*.a' \) -prune -o -print0 |
    cpio --quiet --null --create --format=newc) >"$archive"
