# Prometheus alert rules for hboned. They fit any job name. See docs/metrics.md.
groups:
  - name: hboned
    rules:
      - alert: HbonedDown
        expr: up == 0 and on (job, instance) last_over_time(hboned_build_info[6h])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; its captured pods may have no network"

      # Istio's last a day and are renewed at half of that.
      - alert: HbonedCertificateExpiresSoon
        expr: hboned_certificate_expiry_timestamp_seconds - time() < 4 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.identity }} has under 4 hours left"

      - alert: HbonedCertificateRenewalFails
        expr: increase(hboned_certificate_renewal_failures_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch or reload a certificate"

      # Denials are policy at work, and do not count.
      - alert: HbonedConnectionsFail
        expr: |
          sum by (job, instance) (rate(istio_tcp_connections_failed_total{response_flags!="DENY"}[5m]))
            / sum by (job, instance) (rate(istio_tcp_connections_opened_total[5m])) > 0.05
          and on (job, instance) hboned_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the connections on {{ $labels.instance }} fail"

      - alert: HbonedControlPlaneUnreachable
        expr: |
          sum by (job, instance) (increase(istio_xds_connection_terminations_total{reason=~"ConnectionError|Error"}[5m])) > 0
          and on (job, instance) hboned_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing istiod, and routes by a stale mesh"

      - alert: HbonedCarrierDied
        expr: increase(hboned_carrier_deaths_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost its connections to a crash; read its log"

      - alert: HbonedPodsPending
        expr: workload_manager_pending_proxy_count > 0 and on (job, instance) hboned_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot enrol a pod; run hboned doctor"

      - alert: HbonedDescriptorsRunOut
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) hboned_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its descriptors"

      - alert: HbonedMetricsOverflow
        expr: increase(hboned_metrics_overflow_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is at metricsMaxSeries, and leaves traffic uncounted"

      - alert: HbonedLogLinesDropped
        expr: increase(hboned_log_dropped_lines_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} logs faster than its output is read"
