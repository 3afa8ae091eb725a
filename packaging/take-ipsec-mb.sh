#!/bin/sh
# Usage: take-ipsec-mb.sh CALLER PART LINKER...
# Makes the object PART of what the object CALLER needs from libipsec-mb, with its map beside it.
#
# Version 1.3 clears a global error number in every call, so all workers would write to one cache
# line for each record. Nothing here reads that number, and each such store becomes a jump to the
# next instruction. Version 2.0 looks before it stores, and is left as it is.
set -eu
caller=$1 part=$2
shift 2
store=c7050000000000000000 # movl $0, imb_errno(%rip), before its relocation

wanted=$(nm --undefined-only "$caller" | awk '$2 ~ /^aes_/ { print "-Wl,--undefined=" $2 }')
# shellcheck disable=SC2086 # a word for each function
"$@" -r -nostdlib -Wl,-Map="$part.map" -o "$part" $wanted -l:libIPSec_MB.a

# A relocation's addend tells the instruction: 5 for that look, and 8 for the store.
uses() {
    objdump --reloc --section=.text "$part" | awk -v name="^imb_errno-0x0*$1\$" '$3 ~ name { print $1 }'
}
[ -z "$(uses 5)" ] || exit 0

text=$(objdump --section-headers "$part" | awk '$2 == ".text" { print $6 }')
for relocation in $(uses 8); do
    place=$((0x$text + 0x$relocation - 2))
    if [ "$(od -An -tx1 -j "$place" -N 10 "$part" | tr -d ' ')" != $store ]; then
        echo "this libipsec-mb is not as expected at byte $place; build with IPSEC_MB=0" >&2
        exit 1
    fi
    printf '\353\010' | dd of="$part" bs=1 seek="$place" conv=notrunc status=none
done
