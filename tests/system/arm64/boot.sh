#!/usr/bin/env bash
# Usage: boot.sh GUEST 'PROGRAM...' PYTEST_ARGUMENT...
# Runs pytest on these programs under Debian's arm64 kernel. The machine has no disk and no network
# card: all that it needs is in its initramfs, and its console is the only way out.
set -euo pipefail
guest=$1
read -ra programs <<<"$2"
shift 2

added=$guest/added
trap 'rm -rf "$added" "$guest/initramfs"' EXIT
mkdir -p "$added/source/build"
cp -r certs config daemon docs packaging pyproject.toml systemd tests "$added/source"
cp "${programs[@]}" "$added/source/build"
install tests/system/arm64/init.sh "$added/init"
printf '%s\0' "$@" >"$added/arguments"
# The kernel unpacks one archive after the other.
(cd "$added" && find . -print0 | cpio --quiet --null --create --format=newc --owner=0:0) |
    cat "$guest/root.cpio" - >"$guest/initramfs"

timeout --foreground "${ARM64_SECONDS:-1800}" qemu-system-aarch64 \
    -machine virt -cpu neoverse-n1 -smp 2 -m 3G -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$guest"/root/boot/vmlinuz-* -initrd "$guest/initramfs" \
    -append 'console=ttyAMA0 quiet panic=-1' </dev/null | tee "$guest/console.log"
grep -q '^exit status of the tests: 0\b' "$guest/console.log"
