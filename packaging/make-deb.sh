#!/bin/sh
# Usage: make-deb.sh TREE LINK_MAP VERSION PACKAGE
# Packs TREE/root, as `make install` left it, into a Debian package.
set -eu
umask 022
tree=$1 link_map=$2 version=$3 package=$4 root=$1/root
architecture=$(dpkg --print-architecture)
# Every date in the package is this one, so that two builds are equal.
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || stat -c %Y Makefile)}"
export SOURCE_DATE_EPOCH

# Whoever builds the package, as Debian's tools name them; else the author of the last commit.
if [ "${DEBEMAIL-}" ]; then
    maintainer="${DEBFULLNAME:-The hboned project} <$DEBEMAIL>"
else
    maintainer=$(git log -1 --format='%aN <%aE>' 2>/dev/null || echo "The hboned project")
fi

strip --remove-section=.comment "$root/usr/bin/hboned"
python3 packaging/sbom/make_sbom.py "$root/usr/bin/hboned" "$link_map" "$version" \
    >"$root/usr/share/hboned/sbom.cdx.json"
gzip -9n "$root/usr/share/man/man8/hboned.8"
install -m 644 packaging/debian/copyright "$root/usr/share/doc/hboned"
if grep -q 'libIPSec_MB\.a(' "$link_map"; then
    install -m 644 /usr/share/doc/libipsec-mb-dev/copyright "$root/usr/share/doc/hboned/copyright.libipsec-mb"
fi
install -d "$root/etc/hboned" "$root/DEBIAN" "$tree/debian"
for script in postinst prerm postrm; do
    install "packaging/debian/$script.sh" "$root/DEBIAN/$script"
done
(cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums)

: >"$tree/debian/control" # dpkg-shlibdeps wants one
libraries=$(cd "$tree" && dpkg-shlibdeps --warnings=0 -O root/usr/bin/hboned)
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/" \
    -e "s/@LIBRARIES@/${libraries#*=}/" packaging/debian/control >"$root/DEBIAN/control"
printf 'Maintainer: %s\n' "$(printf %s "$maintainer" | tr -s '[:cntrl:]' ' ')" >>"$root/DEBIAN/control"
find "$root" -type d -exec chmod g-s {} + # a setgid build folder hands the bit down
find "$root" -exec touch --date="@$SOURCE_DATE_EPOCH" {} +
dpkg-deb --root-owner-group --build "$root" "$package"
