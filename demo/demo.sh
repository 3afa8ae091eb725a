#!/usr/bin/env bash
# Runs unmodified curl and Redis through two hboned processes, and checks what the mesh promises.
# On the way it takes the mesh from open to default-deny.
# With KEEP=1 everything then stays up until Ctrl-C.
set -euo pipefail
hboned=$(realpath "${HBONED:-$(dirname "$0")/../build/hboned}")
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin
# shellcheck source=demo/cluster.sh
. demo/cluster.sh

db=${pod_ip[db]}
secret=card=4111-1111-1111-1111
connections=100
download_bytes=$((1 << 30))
failures=0
watcher=

# check CLAIM EVIDENCE COMMAND...: the claim holds if the command succeeds.
check() {
    local verdict=ok
    "${@:3}" || { verdict=FAILED failures=$((failures + 1)); }
    printf '%-6s %s\n' "$verdict" "$1"
    fold -s -w 110 <<<"$2" | sed 's/^/         /'
}

fetch() {
    inside "$1" curl -q --silent --fail --noproxy '*' --max-time 100 "${@:3}" "http://$db:8080/$2"
}

redis() {
    inside "$1" timeout 20 redis-cli -h "$db" "${@:2}"
}

# tap FILE COMMAND...: records the wire between the nodes while the command runs.
tap() {
    start n1 "$1.log" tcpdump -i wire -Z root --immediate-mode -s 2000 -U -w "$work/$1"
    local tcpdump=$!
    await tcpdump grep listening "$work/$1.log"
    "${@:2}" || true
    inside n1 bash -c 'echo end-of-tap >/dev/udp/10.0.0.2/9'
    await "tcpdump to catch up" grep -a end-of-tap "$work/$1"
    kill "$tcpdump"
    wait "$tcpdump" || true
}

# packets FILE FILTER
packets() {
    tcpdump -n -r "$work/$1" "$2" 2>/dev/null | wc -l
}

place_order() {
    fetch cart "order?$secret" >"$work/reply"
}

count_visits() {
    for ((i = 0; i < connections; i++)); do
        redis cart incr visits >"$work/visits" || return
    done
}

start_applications() {
    mkdir "$work/site"
    echo "thank you" >"$work/site/order"
    truncate -s "$download_bytes" "$work/site/big"
    start db web.log /usr/bin/python3 -m http.server 8080 --directory "$work/site"
    start db redis.log redis-server --protected-mode no --save '' --dir "$work"
    await "the web server" fetch cart order
    await Redis redis cart ping
}

show_plaintext() {
    tap plain.pcap place_order
    local seen
    seen=$(grep -ao "GET /order?$secret HTTP/1.1" "$work/plain.pcap" || true)
    check "Without the mesh, anyone on the wire can read the request" "tcpdump: $seen" test "$seen"
}

show_tunnel() {
    rm -f "$work/reply"
    tap mesh.pcap eval 'place_order; count_visits'
    local reply tunnelled others readable visits dials
    reply=$(<"$work/reply")
    tunnelled=$(packets mesh.pcap 'tcp port 15008')
    others=$(packets mesh.pcap 'tcp and not port 15008')
    readable=$(grep -ac -e "$secret" -e visits "$work/mesh.pcap" || true)
    check "With the mesh, the same curl works and the wire shows only TLS" \
        "reply \"$reply\"; tcpdump: $tunnelled packets on port 15008, $others on others, $readable readable" \
        test "$reply,$((tunnelled > 0)),$others,$readable" = "thank you,1,0,0"

    visits=$(<"$work/visits")
    dials=$(packets mesh.pcap 'tcp[tcpflags] == tcp-syn')
    check "curl and $connections runs of redis-cli shared one tunnel" \
        "Redis counted $visits visits; tcpdump: $dials TCP connection between the nodes" \
        test "$visits,$dials" = "$connections,1"
}

show_source_address() {
    local seen
    seen=$(redis cart client info | grep -o ' addr=[^ ]*' || true)
    check "Redis sees cart's own address, ${pod_ip[cart]}" "CLIENT INFO:$seen" \
        test "${seen%:*}" = " addr=${pod_ip[cart]}"
}

# watch_db FILE OPTION...: starts `hboned watch` on db's node.
watch_db() {
    start n2 "$1" "$hboned" watch "${@:2}"
    watcher=$!
    await "the watch" grep watching "$work/$1"
}

# Its lines, without the notice that it has begun.
watched() {
    grep -v '^hboned: ' "$work/$1"
}

show_watch() {
    local drawn
    await "the watch to catch up" has_more_matches '"close"' "$work/flows.json" $((connections + 1))
    kill "$watcher"
    wait "$watcher" || true
    drawn=$("$hboned" graph "$work/flows.json")
    check "See: hboned watch --json has recorded all that, and hboned graph draws it" "$drawn" \
        test "$(grep -c 'shop/cart *shop/db .*mTLS' <<<"$drawn")" = 2
}

# suggest OPTION...: gives db's node the policies for what was seen.
suggest() {
    "$hboned" policy suggest --workloads "$work/n2/mesh.yaml" "$@" "$work/flows.json" >"$work/n2/policy.yaml"
}

show_suggestion() {
    local verdict
    suggest --dry-run
    check "Suggest: hboned policy suggest --dry-run writes the least policies for those flows" \
        "$(grep -v '^#' "$work/n2/policy.yaml")" grep -q 'ports: ."6379", "8080"' "$work/n2/policy.yaml"

    echo 'tests: [{to: "db:6379", only: [cart]}]' >"$work/tests.yaml"
    verdict=$("$hboned" policy test --enforce --logs "$work/flows.json" "$work/tests.yaml" "$work/n2" && echo "exit 0")
    check "Test: cart would reach Redis and nobody else would, and no past flow would be cut" "$verdict" \
        test "${verdict##*$'\n'}" = "exit 0"
}

show_dry_run() {
    local answer
    reload_daemon n2
    watch_db dry-run --dry-run --count 1 --for 20s
    answer=$(redis cart ping && redis ads ping)
    wait "$watcher"
    check "Audit: in a dry run, the intruder ads still gets in, but only it is marked" "$(watched dry-run)" \
        test "${answer//$'\n'/,},$(grep -c 'shop/ads.*would be denied by shop/allow-db' "$work/dry-run")" = PONG,PONG,1
}

show_denial() {
    local answer own why
    suggest
    mv "$work/tests.yaml" "$work/n2" # from now on, it guards each reload
    reload_daemon n2
    watch_db denied --denied --count 1 --for 20s
    own=$(redis cart ping)
    answer=$(redis ads ping 2>&1 || true)
    wait "$watcher"
    why=$(inside n2 "$hboned" explain --from ads --to db:6379 2>/dev/null | grep -m 1 'the ALLOW policy' || true)
    check "Enforce: cart goes on as before, and ads is refused" \
        "cart: $own"$'\n'"ads: $answer"$'\n'"$(watched denied)"$'\n'"explain:${why# }" \
        test "$own,$(grep -c 'shop/ads.*DENIED' "$work/denied")" = PONG,1 -a "$answer" != PONG
}

# Redis numbers its connections, so a client that had to reconnect would be told a new number.
show_upgrade() {
    local before=${daemon_pid[*]} replies=$work/ids exits=0 client ids
    start cart ids redis-cli -h "$db" -r -1 -i 0.01 client id
    client=$!
    await "Redis's first reply" has_more_matches . "$replies" 0
    for node in n1 n2; do
        upgrade_daemon "$hboned" "$node" && exits=$((exits + 1))
    done
    await "replies after the upgrade" has_more_matches . "$replies" $(($(wc -l <"$replies") + 10))
    kill "$client"
    wait "$client" || true
    ids=$(sort -u "$replies")
    check "A Redis connection stays open while both daemons are upgraded" \
        "processes $before became ${daemon_pid[*]}; $(wc -l <"$replies") replies, all to client id $ids" \
        test "$exits,$(wc -l <<<"$ids")" = 2,1
}

show_throughput() {
    local bytes speed
    read -r bytes speed < <(fetch cart big -o /dev/null -w '%{size_download} %{speed_download}\n')
    check "curl downloads 1 GiB through both daemons" \
        "$(awk "BEGIN { printf \"%.2f\", $speed * 8 / 1e9 }") Gbit/s on $(nproc) cores, which the web server and curl share" \
        test "$bytes" = "$download_bytes"
}

keep_running() {
    cat <<END

Everything stays up until you press Ctrl-C. In another terminal, try:
  sudo ip netns exec $prefix-cart redis-cli -h $db incr visits
  sudo ip netns exec $prefix-ads curl --noproxy '*' http://$db:8080/order
  sudo ip netns exec $prefix-n1 tcpdump -A -i wire
  sudo ip netns exec $prefix-n2 $hboned watch
After editing the policy in $work/n2/policy.yaml:
  sudo kill -HUP ${daemon_pid[n2]}
END
    wait
}

if ((EUID != 0)); then
    echo "The demo makes network namespaces, so it needs root: sudo make demo" >&2
    exit 1
fi
make_network
start_applications
cat <<END

  cart ${pod_ip[cart]} --+-- node n1 ===== wire ===== node n2 -- db $db (web server, Redis)
  ads  ${pod_ip[ads]} --+

END
show_plaintext
start_mesh "$hboned"
echo "       Started hboned on both nodes. The applications keep running, unchanged."
watch_db flows.json --json
show_tunnel
show_source_address
show_watch
show_suggestion
show_dry_run
show_denial
show_upgrade
show_throughput
if [[ ${KEEP:-0} != 0 ]]; then
    keep_running
fi
((failures == 0))
