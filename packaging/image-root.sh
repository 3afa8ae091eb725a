#!/bin/sh
# Usage: image-root.sh PROGRAM ROOT
# Fills ROOT with all that the image holds. Runs on the Debian that built PROGRAM, beside which
# lies its link map.
set -eu
umask 022
program=$1 root=$2
roots=/etc/ssl/certs/ca-certificates.crt
documents=$root/usr/share/doc/hboned

install -D --strip "$program" "$root/usr/local/bin/hboned"
install -D -m 644 "$roots" "$root$roots"
install -D -m 644 -t "$documents" LICENSE
"$program" --version >"$documents/libraries.txt"

# A library that the builder preloads is no part of the program.
libraries=$(env -i ldd "$program" | grep -o '/[^ ]*')
packages=ca-certificates
for library in $libraries; do
    install -D "$library" "$root$library"
    # dpkg knows a file by one of its names, with or without /usr. A BoringSSL prefix has no package.
    real=$(realpath "$library")
    packages="$packages $(dpkg-query --search "$real" "${real#/usr}" 2>/dev/null | cut -d : -f 1)"
done

if grep -q 'libIPSec_MB\.a(' "$program.map"; then
    packages="$packages libipsec-mb-dev"
fi

install -d "$root/usr/share/hboned"
version=$("$program" --version | sed -n 's/^hboned //p')
# shellcheck disable=SC2086 # a word for each library
python3 packaging/sbom/make_sbom.py "$root/usr/local/bin/hboned" "$program.map" "$version" \
    "$roots" $libraries >"$root/usr/share/hboned/sbom.cdx.json"

# Vulnerability scanners read status.d in images that have no dpkg.
install -d "$root/var/lib/dpkg/status.d"
install -m 644 /etc/os-release "$root/etc"
for package in $packages; do
    dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
    install -D -m 644 -t "$root/usr/share/doc/$package" "/usr/share/doc/$package/copyright"
done

find "$root" -type d -exec chmod g-s {} + # a setgid build folder hands the bit down
