#!/bin/sh
# Usage: image-root.sh PROGRAM ROOT
# Fills ROOT with all that the image holds. Runs on the Debian that built PROGRAM.
set -eu
umask 022
program=$1 root=$2
roots=/etc/ssl/certs/ca-certificates.crt
documents=$root/usr/share/doc/hboned

install -D --strip "$program" "$root/usr/local/bin/hboned"
install -D -m 644 "$roots" "$root$roots"
install -D -m 644 -t "$documents" LICENSE
"$program" --version >"$documents/libraries.txt"

libraries=$(ldd "$program" | grep -o '/[^ ]*')
packages=ca-certificates
for library in $libraries; do
    install -D "$library" "$root$library"
    # dpkg knows a file by one of its names, with or without /usr. A BoringSSL prefix has no package.
    real=$(realpath "$library")
    packages="$packages $(dpkg-query --search "$real" "${real#/usr}" 2>/dev/null | cut -d : -f 1)"
done

# Vulnerability scanners read status.d in images that have no dpkg.
install -d "$root/var/lib/dpkg/status.d"
install -m 644 /etc/os-release "$root/etc"
for package in $packages; do
    dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
    install -D -m 644 -t "$root/usr/share/doc/$package" "/usr/share/doc/$package/copyright"
done
