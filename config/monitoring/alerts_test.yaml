# promtool test rules config/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: "HbonedDown: only a target that was hboned counts"
    interval: 1m
    input_series:
      - {series: 'hboned_build_info{job="mesh",instance="n1"}', values: 1x4 stale}
      - {series: 'up{job="mesh",instance="n1"}', values: 1x4 0x55}
      - {series: 'up{job="mesh",instance="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: HbonedDown, eval_time: 7m}
      - alertname: HbonedDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: critical}
            exp_annotations: {summary: "n1 does not answer; its captured pods may have no network"}

  - name: "HbonedCertificateExpiresSoon: a certificate that runs out at 4h30m"
    interval: 1m
    input_series:
      - {series: 'hboned_certificate_expiry_timestamp_seconds{job="mesh",instance="n1",identity="web"}', values: 16200x60}
    alert_rule_test:
      - {alertname: HbonedCertificateExpiresSoon, eval_time: 30m}
      - alertname: HbonedCertificateExpiresSoon
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: critical, identity: web}
            exp_annotations: {summary: "The certificate of web has under 4 hours left"}

  - name: "HbonedCertificateRenewalFails: one failure is forgiven"
    interval: 1m
    input_series:
      - {series: 'hboned_certificate_renewal_failures_total{job="mesh",instance="n1"}', values: 0+1x60}
      - {series: 'hboned_certificate_renewal_failures_total{job="mesh",instance="n2"}', values: 0x9 1x50}
    alert_rule_test:
      - {alertname: HbonedCertificateRenewalFails, eval_time: 15m}
      - alertname: HbonedCertificateRenewalFails
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "n1 cannot fetch or reload a certificate"}

  - name: "HbonedConnectionsFail: denials do not count"
    interval: 1m
    input_series:
      - {series: 'hboned_build_info{job="mesh",instance="n1"}', values: 1x60}
      - {series: 'hboned_build_info{job="mesh",instance="n2"}', values: 1x60}
      - {series: 'istio_tcp_connections_opened_total{job="mesh",instance="n1"}', values: 0+100x60}
      - {series: 'istio_tcp_connections_failed_total{job="mesh",instance="n1",response_flags="CONNECT"}', values: 0+4x20 90+10x39}
      - {series: 'istio_tcp_connections_opened_total{job="mesh",instance="n2"}', values: 0+100x60}
      - {series: 'istio_tcp_connections_failed_total{job="mesh",instance="n2",response_flags="DENY"}', values: 0+50x60}
    alert_rule_test:
      - {alertname: HbonedConnectionsFail, eval_time: 20m}
      - alertname: HbonedConnectionsFail
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "Over 5% of the connections on n1 fail"}

  - name: "HbonedControlPlaneUnreachable: istiod's planned reconnections do not count"
    interval: 1m
    input_series:
      - {series: 'hboned_build_info{job="mesh",instance="n1"}', values: 1x60}
      - {series: 'hboned_build_info{job="mesh",instance="n2"}', values: 1x60}
      - {series: 'istio_xds_connection_terminations_total{job="mesh",instance="n1",reason="ConnectionError"}', values: 0+4x60}
      - {series: 'istio_xds_connection_terminations_total{job="mesh",instance="n2",reason="Reconnect"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: HbonedControlPlaneUnreachable, eval_time: 9m}
      - alertname: HbonedControlPlaneUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "n1 keeps losing istiod, and routes by a stale mesh"}

  - name: "HbonedPodsPending: ztunnel's pods do not count"
    interval: 1m
    input_series:
      - {series: 'hboned_build_info{job="mesh",instance="n1"}', values: 1x60}
      - {series: 'workload_manager_pending_proxy_count{job="mesh",instance="n1"}', values: 0x9 1x50}
      - {series: 'workload_manager_pending_proxy_count{job="mesh",instance="other"}', values: 1x60}
    alert_rule_test:
      - {alertname: HbonedPodsPending, eval_time: 12m}
      - alertname: HbonedPodsPending
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "n1 cannot enrol a pod; run hboned doctor"}

  - name: "HbonedDescriptorsRunOut: other programs' do not count"
    interval: 1m
    input_series:
      - {series: 'hboned_build_info{job="mesh",instance="n1"}', values: 1x60}
      - {series: 'process_open_fds{job="mesh",instance="n1"}', values: 70x9 90x50}
      - {series: 'process_max_fds{job="mesh",instance="n1"}', values: 100x60}
      - {series: 'process_open_fds{job="mesh",instance="other"}', values: 99x60}
      - {series: 'process_max_fds{job="mesh",instance="other"}', values: 100x60}
    alert_rule_test:
      - {alertname: HbonedDescriptorsRunOut, eval_time: 12m}
      - alertname: HbonedDescriptorsRunOut
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "n1 uses over 80% of its descriptors"}

  - name: "HbonedMetricsOverflow: it ends when the counter rests"
    interval: 1m
    input_series:
      - {series: 'hboned_metrics_overflow_total{job="mesh",instance="n1"}', values: 0x9 5x50}
    alert_rule_test:
      - {alertname: HbonedMetricsOverflow, eval_time: 30m}
      - alertname: HbonedMetricsOverflow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: info}
            exp_annotations: {summary: "n1 is at metricsMaxSeries, and leaves traffic uncounted"}

  - name: "HbonedLogLinesDropped: it ends when the counter rests"
    interval: 1m
    input_series:
      - {series: 'hboned_log_dropped_lines_total{job="mesh",instance="n1"}', values: 0x9 5x50}
    alert_rule_test:
      - {alertname: HbonedLogLinesDropped, eval_time: 30m}
      - alertname: HbonedLogLinesDropped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: info}
            exp_annotations: {summary: "n1 logs faster than its output is read"}

  - name: "HbonedCarrierDied: one death is enough"
    interval: 1m
    input_series:
      - {series: 'hboned_carrier_deaths_total{job="mesh",instance="n1"}', values: 0x9 1x50}
    alert_rule_test:
      - {alertname: HbonedCarrierDied, eval_time: 30m}
      - alertname: HbonedCarrierDied
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mesh, instance: n1, severity: warning}
            exp_annotations: {summary: "n1 lost its connections to a crash; read its log"}
