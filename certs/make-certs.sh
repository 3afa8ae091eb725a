#!/bin/sh
# A development CA and SPIFFE workload certificates, made with the openssl command.
set -eu

usage() {
    cat <<'END'
Usage: make-certs.sh ca DIR [OPTIONS]
       make-certs.sh workload DIR IDENTITY NAME [OPTIONS]

ca        makes DIR/root.pem and DIR/root.key. It never replaces a CA.
workload  makes DIR/NAME.pem and DIR/NAME.key, signed by the CA in DIR, for an IDENTITY of
          the form spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT. Run it again to renew them.

Options:
  --days N  lifetime; 3650 for a CA and 90 for a workload unless given
  --rsa     an RSA key of 2048 bits in place of ECDSA P-256
  --help    this text

Example:
  make-certs.sh ca pki
  make-certs.sh workload pki spiffe://cluster.local/ns/shop/sa/web web

For development and tests: the CA's key lies unencrypted in DIR.
END
}

die() {
    printf 'make-certs.sh: %s\n' "$1" >&2
    exit 1
}

# Runs openssl, and shows what it printed only if it fails.
run_openssl() {
    output=$(openssl "$@" 2>&1) || die "openssl $1 failed: $output"
}

# issue NAME SUBJECT [ARGUMENTS OF openssl req]: makes DIR/NAME.key and DIR/NAME.pem. They are
# moved into place only when both exist, since a running daemon watches them.
issue() {
    name=$1 subject=$2
    shift 2
    scratch=$(mktemp -d "$dir/.new.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    run_openssl genpkey -algorithm "$algorithm" -pkeyopt "$key_option" -out "$scratch/key"
    run_openssl req -config /dev/null -x509 -new -sha256 -key "$scratch/key" -subj "$subject" \
        -days "$days" -addext subjectKeyIdentifier=hash "$@" -out "$scratch/pem"
    chmod 600 "$scratch/key"
    mv -f "$scratch/key" "$dir/$name.key"
    mv -f "$scratch/pem" "$dir/$name.pem"
}

make_ca() {
    [ ! -e "$dir/root.pem" ] || die "$dir/root.pem exists; remove it to make a new CA"
    mkdir -p "$dir"
    days=${days:-3650}
    # Each CA has a name of its own, so that messages about an unknown one tell them apart.
    issue root "/O=hboned development CA $(openssl rand -hex 4)" \
        -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign,cRLSign
}

make_workload() {
    part='[A-Za-z0-9._-]+'
    [ "$(printf '%s' "$1" | grep -Ex "spiffe://$part/ns/$part/sa/$part" | head -n 1)" = "${1:-?}" ] ||
        die "\"$1\" is not of the form spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"
    case $2 in
    '' | root | */*) die "NAME must be a file name without a folder, and not \"root\"" ;;
    esac
    [ -e "$dir/root.key" ] || die "no CA in $dir; first run: make-certs.sh ca $dir"
    days=${days:-90}
    issue "$2" / -CA "$dir/root.pem" -CAkey "$dir/root.key" \
        -addext "subjectAltName=critical,URI:$1" -addext authorityKeyIdentifier=keyid \
        -addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature \
        -addext extendedKeyUsage=serverAuth,clientAuth
}

algorithm=EC key_option=ec_paramgen_curve:P-256 days=''
# Takes the options out, and leaves the other arguments in order.
left=$#
while [ "$left" -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit ;;
    --rsa) algorithm=RSA key_option=rsa_keygen_bits:2048 ;;
    --days)
        [ "$left" -gt 1 ] || die "--days takes a positive whole number"
        case $2 in '' | 0* | *[!0-9]*) die "--days takes a positive whole number" ;; esac
        days=$2 left=$((left - 1))
        shift
        ;;
    -*) die "unknown option $1; see --help" ;;
    *) set -- "$@" "$1" ;;
    esac
    shift
    left=$((left - 1))
done

dir=${2:-}
case "${1:-} $#" in
'ca 2') make_ca ;;
'workload 4') make_workload "$3" "$4" ;;
*)
    usage >&2
    exit 2
    ;;
esac
