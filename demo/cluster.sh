# shellcheck shell=bash
# Two nodes and three pods in network namespaces, all removed when the shell exits.
#
#   cart 10.1.0.2 --+-- n1 ===== wire ===== n2 -- db 10.2.0.2
#   ads  10.1.0.3 --+

declare -A pod_ip=([cart]=10.1.0.2 [ads]=10.1.0.3 [db]=10.2.0.2)
declare -A pod_node=([cart]=1 [ads]=1 [db]=2)
declare -A daemon_pid
prefix=hboned-demo-$$
work=

clean_up() {
    trap '' INT TERM HUP
    set +e
    local running
    mapfile -t running < <(jobs -p)
    { kill -KILL "${running[@]}"; wait; } 2>/dev/null
    for name in n1 n2 "${!pod_ip[@]}"; do
        ip netns delete "$prefix-$name" 2>/dev/null
    done
    rm -rf "$work"
}

inside() {
    ip netns exec "$prefix-$1" "${@:2}"
}

# start PLACE LOG COMMAND...: runs the command in the background until the demo ends.
start() {
    ip netns exec "$prefix-$1" "${@:3}" >>"$work/$2" 2>&1 &
}

# await WHAT COMMAND...: polls until the command succeeds.
await() {
    local deadline=$((SECONDS + 20))
    until "${@:2}" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            echo "Gave up waiting for $1." >&2
            tail -n 5 "$work"/*.log >&2
            exit 1
        fi
        sleep 0.05
    done
}

make_network() {
    trap clean_up EXIT
    trap 'exit 130' INT TERM HUP
    work=$(mktemp -d -t hboned-demo.XXXXXX)
    for name in n1 n2 "${!pod_ip[@]}"; do
        ip netns add "$prefix-$name"
        inside "$name" ip link set lo up
    done
    inside n1 ip link add wire type veth peer name wire netns "$prefix-n2"
    for node in 1 2; do
        inside "n$node" sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
        inside "n$node" ip -batch - <<END
link set wire up
address add 10.0.0.$node/24 dev wire
route add 10.$((3 - node)).0.0/16 via 10.0.0.$((3 - node))
END
    done
    for pod in "${!pod_ip[@]}"; do
        inside "n${pod_node[$pod]}" ip -batch - <<END
link add name to-$pod up type veth peer name eth0 netns $prefix-$pod
address add 10.${pod_node[$pod]}.0.1 dev to-$pod
route add ${pod_ip[$pod]} dev to-$pod
END
        inside "$pod" ip -batch - <<END
link set eth0 up
address add ${pod_ip[$pod]} dev eth0
route add default via 10.${pod_node[$pod]}.0.1 dev eth0 onlink
END
    done
}

# node_config NODE POD...: a folder, with the mesh that both nodes share and this node's own part.
node_config() {
    mkdir "$work/$1"
    {
        echo "workloads:"
        for pod in "${!pod_ip[@]}"; do
            echo "  - {name: $pod, namespace: shop, serviceAccount: $pod, workloadIps: [${pod_ip[$pod]}]}"
        done
    } >"$work/$1/mesh.yaml"
    {
        echo "settings: {logLevel: 'info,tunnel=debug', handoverSocket: ../$1.sock}"
        echo "trustRoots: [../root.pem]"
        echo "localWorkloads:"
        for pod in "${@:2}"; do
            echo "  - {name: $pod, namespace: shop, serviceAccount: $pod, networkNamespace: /run/netns/$prefix-$pod,"
            echo "     certificate: ../$pod.pem, key: ../$pod.key}"
        done
    } >"$work/$1/node.yaml"
}

# start_daemon HBONED NODE
start_daemon() {
    # Variables would override the file's settings.
    start "$2" "$2.log" env -i "$1" --config "$work/$2"
    daemon_pid[$2]=$!
}

# has_more_matches PATTERN FILE COUNT
has_more_matches() {
    (($(grep -c "$1" "$2") > $3))
}

# reload_daemon NODE
reload_daemon() {
    local before
    before=$(grep -c 'configuration reloaded' "$work/$1.log" || true)
    kill -HUP "${daemon_pid[$1]}"
    await "the reload on $1" has_more_matches 'configuration reloaded' "$work/$1.log" "$before"
}

# upgrade_daemon HBONED NODE: starts a successor, stops the old daemon, and waits for it to exit.
upgrade_daemon() {
    local old=${daemon_pid[$2]}
    start_daemon "$1" "$2"
    await "the successor on $2" grep 'successor ready' "$work/$2.log"
    kill "$old"
    wait "$old"
}

# start_mesh HBONED: gives each pod a certificate and capture rules, and each node a daemon.
start_mesh() {
    certs/make-certs.sh ca "$work" >/dev/null
    for pod in "${!pod_ip[@]}"; do
        certs/make-certs.sh workload "$work" "spiffe://cluster.local/ns/shop/sa/$pod" "$pod" >/dev/null
        "$1" capture install --netns "/run/netns/$prefix-$pod" >/dev/null
    done
    node_config n1 cart ads
    node_config n2 db
    for node in n1 n2; do
        start_daemon "$1" "$node"
        await "hboned on $node" grep -w ready "$work/$node.log"
    done
}
