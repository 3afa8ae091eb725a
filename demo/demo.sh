#!/usr/bin/env bash
# Runs unmodified curl and Redis through two hboned processes, and checks what the mesh promises.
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

# check CLAIM EVIDENCE COMMAND...: the claim holds if the command succeeds.
check() {
    local verdict=ok
    "${@:3}" || { verdict=FAILED failures=$((failures + 1)); }
    printf '%-6s %s\n' "$verdict" "$1"
    fold -s -w 100 <<<"$2" | sed 's/^/         /'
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

show_denial() {
    local answer line
    answer=$(redis ads ping 2>&1 || true)
    await "the denial in n2's log" grep 'sa/ads.*error=' "$work/n2.log"
    line=$(grep -m 1 'sa/ads.*error=' "$work/n2.log" | cut -f 2- | tr '\t' ' ')
    check "A policy lets only cart reach db, so ads is denied" "redis-cli: $answer"$'\n'"n2: $line" \
        test "$answer" != PONG -a "${line/policy rejection/}" != "$line"
}

# has_more_lines FILE COUNT
has_more_lines() {
    (($(wc -l <"$1") > $2))
}

# Redis numbers its connections, so a client that had to reconnect would be told a new number.
show_upgrade() {
    local before=${daemon_pid[*]} replies=$work/ids exits=0 client ids
    start cart ids redis-cli -h "$db" -r -1 -i 0.01 client id
    client=$!
    await "Redis's first reply" has_more_lines "$replies" 0
    for node in n1 n2; do
        upgrade_daemon "$hboned" "$node" && exits=$((exits + 1))
    done
    await "replies after the upgrade" has_more_lines "$replies" $(($(wc -l <"$replies") + 10))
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
  sudo tail -f $work/n2.log
After editing the policy in $work/n2.json:
  sudo kill -HUP $(ip netns pids "$prefix-n2")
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
show_tunnel
show_source_address
show_denial
show_upgrade
show_throughput
if [[ ${KEEP:-0} != 0 ]]; then
    keep_running
fi
((failures == 0))
