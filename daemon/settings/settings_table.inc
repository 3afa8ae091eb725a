/* Every setting, once: SETTING(kind, field, default, key in the file, variable, help, options...).
 * The options are members of struct setting (settings/settings_table.h). After a change, run
 * `make reference` to rewrite the JSON Schema and docs/configuration.md. */

SECTION("Node")
SETTING(TEXT, node_name, "", "nodeName", "NODE_NAME",
        "The node that the proxy runs on")
SETTING(TEXT, host_name, "", "hostName", "HBONED_HOST_NAME",
        "The entry of hosts that this machine is, or - for none", .shown_default = "its host name")
SETTING(TEXT, network, "", "network", "NETWORK",
        "The network that the node is in")
SETTING(TEXT, cluster_id, "Kubernetes", "clusterId", "CLUSTER_ID",
        "The cluster that the node is in; ISTIO_META_CLUSTER_ID wins")
SETTING(TEXT, cluster_domain, "cluster.local", "clusterDomain", "CLUSTER_DOMAIN",
        "The DNS suffix of services")
SETTING(TEXT, trust_domain, "cluster.local", "trustDomain", "TRUST_DOMAIN",
        "The proxy's own trust domain")
SETTING(WORKERS, workers, 2, "workers", "ZTUNNEL_WORKER_THREADS",
        "Threads that carry traffic", .shown_default = "by the CPUs", .lenient = true)
SETTING(DURATION, drain_deadline_ms, 5000, "drainDeadline", "CONNECTION_TERMINATION_DEADLINE",
        "How long connections may run on after SIGTERM", .lenient = true)
SETTING(SWITCH, handover_enabled, true, "handoverEnabled", "HBONED_HANDOVER",
        "Pass live connections to a successor, and take them from a predecessor")
SETTING(PATH, handover_socket, "", "handoverSocket", "HBONED_HANDOVER_SOCKET",
        "Where the two meet: beside INPOD_UDS by default, or with a file in /run/hboned if that exists")
SETTING(DURATION, stall_timeout_ms, 30000, "stallTimeout", "HBONED_STALL_TIMEOUT",
        "How long a thread may be stuck before its process ends", .least = 100, .most = 86400000)
SETTING(SWITCH, system_call_filter, true, "systemCallFilter", "HBONED_SYSTEM_CALL_FILTER",
        "After start-up, refuse any system call outside an allow-list")

SECTION("Capture")
SETTING(SWITCH, proxy_enabled, true, "proxyEnabled", "ENABLE_PROXY",
        "Serve TCP")
SETTING(SWITCH, ipv6_enabled, true, "ipv6Enabled", "IPV6_ENABLED",
        "Listen on IPv6 as well as IPv4")
SETTING(SWITCH, port_reuse, true, "portReuse", "INPOD_PORT_REUSE",
        "Let a second proxy share the pods' ports during an upgrade")
SETTING(NUMBER, packet_mark, 1337, "packetMark", "PACKET_MARK",
        "The mark that exempts the proxy's sockets from capture; 0, as in dedicated mode, is none")
SETTING(TRISTATE, original_source, TRISTATE_AUTO, "originalSource", "ENABLE_ORIG_SRC",
        "Dial applications from the client's address")
SETTING(SWITCH, localhost_app_tunnel, true, "localhostAppTunnel", "LOCALHOST_APP_TUNNEL",
        "Reach applications that speak the PROXY protocol on loopback")
SETTING(SWITCH, socks5_enabled, false, "socks5Enabled", "UNSTABLE_ENABLE_SOCKS5",
        "Serve SOCKS5 on 127.0.0.1:15080 in each pod")
SETTING(SWITCH, dns_enabled, true, "dnsEnabled", "ISTIO_META_DNS_CAPTURE",
        "Serve DNS in each pod", .off_with_file = true, .any_case = true, .lenient = true)
SETTING(LISTENER, dns_address, "localhost:15053", "dnsAddress", "ISTIO_META_DNS_PROXY_ADDR",
        "Where the DNS proxy listens in each pod")
SETTING(SWITCH, dns_follows_pod, true, "dnsFollowsPod", "HBONED_DNS_FOLLOWS_POD",
        "Pass a query to the name server that the pod asked; if off, to those of resolvConf")
SETTING(PATH, resolv_conf_path, "/etc/resolv.conf", "resolvConf", "HBONED_RESOLV_CONF",
        "The file that lists the name servers")
SETTING(DURATION, dns_timeout_ms, 4000, "dnsTimeout", "HBONED_DNS_TIMEOUT",
        "How long the name servers may take", .least = 10, .most = 60000)
SETTING(SWITCH, transparent_network_policies, false, "transparentNetworkPolicies",
        "TRANSPARENT_NETWORK_POLICIES",
        "Dial a tunnel at the application's port, as Calico needs", .lenient = true)
SETTING(TEXT, preferred_service_namespace, "", "preferredServiceNamespace",
        "PREFERED_SERVICE_NAMESPACE", "Breaks the tie when services share a hostname")

SECTION("Egress")
SETTING(CHOICE, registry_only, false, "outboundTrafficPolicy", "HBONED_OUTBOUND_TRAFFIC_POLICY",
        "Whether captured connections may go to addresses that the mesh does not know; under Istio, by default as the mesh says",
        .choices = {"ALLOW_ANY", "REGISTRY_ONLY"}, .reloads = true)
SETTING(SWITCH, outbound_dry_run, false, "outboundDryRun", "HBONED_OUTBOUND_DRY_RUN",
        "Let those leave under either policy, and mark them as a dry run's denials", .reloads = true)

SECTION("Tunnels")
SETTING(SWITCH, response_baggage, true, "responseBaggage", "ENABLE_RESPONSE_BAGGAGE",
        "Exchange workload labels with peers in the baggage header")
SETTING(NUMBER, pool_max_streams, 100, "poolMaxStreams", "POOL_MAX_STREAMS_PER_CONNECTION",
        "Flows on one outbound tunnel before another is opened", .least = 1, .most = 65535,
        .lenient = true, .too_little = "1")
SETTING(DURATION, pool_idle_timeout_ms, 300000, "poolIdleTimeout", "POOL_UNUSED_RELEASE_TIMEOUT",
        "How long a tunnel with no flow is kept", .lenient = true)
SETTING(NUMBER, max_inbound_streams, 1024, "maxInboundStreams", "HBONED_MAX_INBOUND_STREAMS",
        "Flows that a peer may open on one tunnel", .least = 1, .most = 65535)
SETTING(NUMBER, stream_window_bytes, 8 * MIB, "streamWindow", "HTTP2_STREAM_WINDOW_SIZE",
        "The most bytes of one flow that wait for a slow reader, and so its window", .least = 1, .most = INT32_MAX,
        .lenient = true)
SETTING(NUMBER, tunnel_window_bytes, 16 * MIB, "tunnelWindow", "HTTP2_CONNECTION_WINDOW_SIZE",
        "The bytes of a tunnel's window", .least = 1, .most = INT32_MAX, .lenient = true)
SETTING(NUMBER, frame_bytes, MIB, "frame", "HTTP2_FRAME_SIZE",
        "The most bytes in an HTTP/2 frame", .least = 16384, .most = 16777215, .lenient = true)
SETTING(DURATION, ping_interval_ms, 10000, "pingInterval", "HBONED_PING_INTERVAL",
        "How often a tunnel is pinged", .least = 1)
SETTING(DURATION, ping_timeout_ms, 20000, "pingTimeout", "HBONED_PING_TIMEOUT",
        "How long a ping may go unanswered", .least = 1)
SETTING(DURATION, connect_timeout_ms, 10000, "connectTimeout", "HBONED_CONNECT_TIMEOUT",
        "The limit on a TCP dial", .least = 1)
SETTING(DURATION, handshake_timeout_ms, 10000, "handshakeTimeout", "HBONED_HANDSHAKE_TIMEOUT",
        "The limit on the TLS handshake and the HTTP/2 preface", .least = 1)
SETTING(DURATION, response_timeout_ms, 20000, "responseTimeout", "HBONED_RESPONSE_TIMEOUT",
        "The limit on the answer to a CONNECT", .least = 1)
SETTING(SWITCH, retries_enabled, true, "retriesEnabled", "HBONED_RETRIES",
        "Try a service's other endpoints and addresses when one cannot be reached")
SETTING(DURATION, workload_wait_ms, 5000, "workloadWait", "HBONED_WORKLOAD_WAIT",
        "How long a connection waits for its pod's record and listed policies")
SETTING(DURATION, pod_flush_deadline_ms, 5000, "podFlushDeadline", "HBONED_POD_FLUSH_DEADLINE",
        "How long the closed flows of a deleted pod may take to flush")

SECTION("Budgets")
SETTING(NUMBER, buffer_budget_bytes, 0, "bufferBudget", "HBONED_BUFFER_BUDGET",
        "The most bytes held for slow readers on the node; 0 is a quarter of the memory limit")
SETTING(NUMBER, memory_reserve_bytes, 32 * MIB, "memoryReserve", "HBONED_MEMORY_RESERVE",
        "Bytes of address space set aside, so that tunnels outlast failing allocations", .most = 1024 * MIB)
SETTING(NUMBER, pod_descriptor_percent, 90, "podDescriptorPercent", "HBONED_POD_DESCRIPTOR_PERCENT",
        "A pod's share of the descriptors that other pods leave", .least = 1, .most = 100)
SETTING(NUMBER, pod_max_handshakes, 1024, "podMaxHandshakes", "HBONED_POD_MAX_HANDSHAKES",
        "Unfinished inbound handshakes of a pod", .least = 1)

SECTION("TCP")
SETTING(SWITCH, keepalive_enabled, true, "keepaliveEnabled", "KEEPALIVE_ENABLED",
        "Send keepalive probes")
SETTING(DURATION, keepalive_time_ms, 180000, "keepaliveTime", "KEEPALIVE_TIME",
        "The silence before the first probe", .least = 1000, .most = 32767000, .lenient = true)
SETTING(DURATION, keepalive_interval_ms, 180000, "keepaliveInterval", "KEEPALIVE_INTERVAL",
        "The time between probes", .least = 1000, .most = 32767000, .lenient = true)
SETTING(NUMBER, keepalive_retries, 9, "keepaliveRetries", "KEEPALIVE_RETRIES",
        "Unanswered probes that end a connection", .least = 1, .most = 127, .lenient = true)
SETTING(SWITCH, user_timeout_enabled, false, "userTimeoutEnabled", "USER_TIMEOUT_ENABLED",
        "Hold unacknowledged data to the same limit (TCP_USER_TIMEOUT)")

SECTION("TLS")
SETTING(SWITCH, tls12_enabled, false, "tls12Enabled", "TLS12_ENABLED",
        "Allow TLS 1.2 as well as 1.3", .lenient = true)
SETTING(TEXT, compliance_policy, "", "compliancePolicy", "COMPLIANCE_POLICY",
        "fips-140-2, fips-140-3 or pqc: restricts versions, suites, groups and keys")
SETTING(PATH, crl_path, "", "crlPath", "CRL_PATH",
        "A watched PEM file of revocation lists. With --config it must exist at start-up; it may be empty")
SETTING(TEXT, extra_trust_domains, "", "extraTrustDomains", "HBONED_EXTRA_TRUST_DOMAINS",
        "Further trust domains that share our roots, with commas between them")
SETTING(PATH, trust_bundles, "", "trustBundles", "HBONED_TRUST_BUNDLES",
        "A watched folder with the roots of each foreign trust domain, as DOMAIN.pem or DOMAIN.json")

SECTION("SPIFFE")
SETTING(TEXT, ca_provider, "", "caProvider", "CA_PROVIDER",
        "Takes certificates from spiffe_workload, spiffe_broker or spiffe_delegated")
SETTING(TEXT, spiffe_socket, "", "spiffeSocket", "SPIFFE_ENDPOINT_SOCKET",
        "The Workload API; SPIFFE_BROKER_WORKLOAD_API_SOCKET wins")
SETTING(TEXT, broker_socket, "", "spiffeBrokerSocket", "SPIFFE_BROKER_SOCKET",
        "The Broker API")
SETTING(TEXT, broker_identity, "", "spiffeBrokerId", "HBONED_SPIFFE_BROKER_ID",
        "The ID that the broker must show; by default, that of any SPIRE agent of our trust domain")
SETTING(TEXT, own_identity, "", "spiffeId", "HBONED_SPIFFE_ID",
        "The ID that the daemon shows the broker; by default, the first that it is given")
SETTING(SWITCH, spire_enabled, false, "spireEnabled", "SPIRE_ENABLED",
        "The same as the provider spiffe_delegated", .lenient = true)
SETTING(TEXT, spire_admin_socket, "unix:///run/spire/sockets/admin.sock", "spireAdminSocket",
        "SPIRE_ADMIN_ENDPOINT_SOCKET", "The Delegated Identity API")
SETTING(DURATION, spire_timeout_ms, 10000, "spireTimeout", "SPIRE_TIMEOUT",
        "The limit on an API's first answer, and how long connections wait for a new workload's registration",
        .least = 100, .most = 120000, .lenient = true)

SECTION("Logs and endpoints")
SETTING(FILTER, log_filter, "info", "logLevel", "RUST_LOG",
        "Which lines are logged", .reloads = true, .lenient = true)
SETTING(CHOICE, log_json, false, "logFormat", "LOG_FORMAT",
        "The form of log lines", .choices = {"plain", "json"}, .lenient = true)
SETTING(SWITCH, authz_log_info, false, "authzLogInfo", "AUTHZ_POLICY_INFO_LOGGING",
        "Log policy decisions at info rather than debug", .lenient = true)
SETTING(LISTENER, admin_address, "localhost:15000", "adminAddress", "HBONED_ADMIN_ADDRESS",
        "Serves /config_dump, /logging and /quitquitquit", .off_with_file = true)
SETTING(LISTENER, stats_address, "[::]:15020", "statsAddress", "HBONED_STATS_ADDRESS",
        "Serves /metrics", .off_with_file = true)
SETTING(LISTENER, readiness_address, "[::]:15021", "readinessAddress", "HBONED_READINESS_ADDRESS",
        "Serves /healthz/ready", .off_with_file = true)
SETTING(NUMBER, metrics_max_series, 10000, "metricsMaxSeries", "HBONED_METRICS_MAX_SERIES",
        "The most sets of workload labels that are counted at once", .most = 1000000)
SETTING(DURATION, metrics_expiry_ms, 600000, "metricsExpiry", "HBONED_METRICS_EXPIRY",
        "How long the unused series of a deleted workload or service stay listed", .least = 1)
SETTING(TEXT, metrics_dropped_labels, "", "metricsDroppedLabels", "HBONED_METRICS_DROPPED_LABELS",
        "Labels to leave out of the metrics, with commas between them")

SECTION("istiod")
SETTING(SERVER, xds_address, "localhost:15012", "xdsAddress", "XDS_ADDRESS",
        "The xDS server, in Kubernetes istiod.istio-system.svc:15012; unix:///PATH is plaintext",
        .needs_key = true, .off_with_file = true)
SETTING(SERVER, ca_address, "localhost:15012", "caAddress", "CA_ADDRESS",
        "The certificate authority, likewise", .needs_key = true, .off_with_file = true)
SETTING(TEXT, xds_root_ca, "./var/run/secrets/istio/root-cert.pem", "xdsRootCa", "XDS_ROOT_CA",
        "The roots of the xDS server: a file, SYSTEM, or PEM text", .needs_key = true, .may_be_path = true)
SETTING(TEXT, ca_root_ca, "./var/run/secrets/istio/root-cert.pem", "caRootCa", "CA_ROOT_CA",
        "The roots of the certificate authority, likewise", .needs_key = true, .may_be_path = true)
SETTING(TEXT, alt_xds_hostname, "", "altXdsHostname", "ALT_XDS_HOSTNAME",
        "A second name that the xDS server's certificate may hold", .needs_key = true)
SETTING(TEXT, alt_ca_hostname, "", "altCaHostname", "ALT_CA_HOSTNAME",
        "A second name that the certificate authority's may hold", .needs_key = true)
SETTING(PATH, auth_token, "./var/run/secrets/tokens/istio-token", "authToken", "AUTH_TOKEN",
        "A file that holds the token or, in the variable, the token; none if the default file is missing",
        .needs_key = true, .off_with_file = true, .secret = true)
SETTING(DURATION, secret_ttl_ms, 86400000, "secretTtl", "SECRET_TTL",
        "The lifetime asked for certificates", .least = 1000, .needs_key = true, .lenient = true)
SETTING(PATH, identity_folder, "", "identityFolder", "HBONED_IDENTITY_FOLDER",
        "With a file: where the certificate from istiod and its key outlast a restart", .needs_key = true)
SETTING(TEXT, pod_name, "", "podName", "POD_NAME",
        "The proxy's name at istiod; without a file, that pod is served over HBONE", .needs_key = true)
SETTING(TEXT, pod_namespace, "", "podNamespace", "POD_NAMESPACE",
        "Its namespace", .needs_key = true)
SETTING(TEXT, instance_ip, "", "instanceIp", "INSTANCE_IP",
        "Its address", .needs_key = true)

SECTION("Istio")
SETTING(SWITCH, xds_on_demand, false, "xdsOnDemand", "XDS_ON_DEMAND",
        "Ask for workloads as they are needed; the DNS proxy must be off", .istio_only = true)
SETTING(TEXT, local_xds_path, "", "localXdsPath", "LOCAL_XDS_PATH",
        "A YAML file of workloads, services and policies, read at start", .istio_only = true)
SETTING(TEXT, local_xds, "", "localXds", "LOCAL_XDS",
        "The same as text", .istio_only = true)
SETTING(TEXT, zds_socket, "/var/run/ztunnel/ztunnel.sock", "zdsSocket", "INPOD_UDS",
        "The socket on which istio-cni hands over pods", .istio_only = true)
SETTING(CHOICE, dedicated, false, "proxyMode", "PROXY_MODE",
        "A dedicated proxy serves one workload from its own namespace",
        .choices = {"shared", "dedicated"}, .istio_only = true)
SETTING(TEXT, workload_info, "", "workloadInfo", "PROXY_WORKLOAD_INFO",
        "That workload, as NAMESPACE/NAME/ACCOUNT", .istio_only = true)
SETTING(TEXT, service_account, "", "serviceAccount", "SERVICE_ACCOUNT",
        "The account of the proxy's own pod, which is served only if this is set", .istio_only = true)
