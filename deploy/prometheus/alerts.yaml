groups:
  - name: handclasp
    rules:
      - alert: HandclaspCertificateExpiring
        expr: min by (instance, port, file) (handclasp_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} on port {{ $labels.port }} has less than a week left"
      - alert: HandclaspClientCaExpiring
        expr: min by (instance, port, file) (handclasp_ca_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A client CA in {{ $labels.file }} has less than 30 days left"
      - alert: HandclaspCrlExpiring
        expr: max by (instance, port, file) (handclasp_crl_expiring) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} nears its nextUpdate; publish a new one before port {{ $labels.port }} refuses that CA's clients"
      - alert: HandclaspCrlStale
        expr: min by (instance, port, file) (handclasp_crl_next_update_timestamp_seconds) < time()
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} is past its nextUpdate, so port {{ $labels.port }} refuses that CA's clients, unless it has stale_crl: admit"
      - alert: HandclaspReloadWaiting
        expr: handclasp_reload_waiting_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "A change to the configuration or to client trust is on disk and not in force; see /status"
      - alert: HandclaspFilesAtFault
        expr: sum by (instance) (handclasp_diagnostics{severity="error"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last load found errors; see /status"
      - alert: HandclaspPortClosed
        expr: handclasp_port_closed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.port }} refuses everyone, because its CA or CRL files are unusable"
      - alert: HandclaspShedding
        expr: >
          sum by (instance, port, result) (rate(
            handclasp_handshakes_total{result=~"too_many_connections|too_many_handshakes|too_many_bytes|signer_busy"}[5m]
          )) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} is shedding clients as {{ $labels.result }}"
      - alert: HandclaspBackendDown
        expr: handclasp_backend_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} could not reach {{ $labels.backend }} when it last tried"
      - alert: HandclaspAccessLogLosingLines
        expr: rate(handclasp_access_log_lines_lost_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The access log's disk is full or its reader is behind"
      - alert: HandclaspFetchFailing
        expr: handclasp_fetch_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Fetching by {{ $labels.kind }} keeps failing, so what is served is growing old; see /status"
      - alert: HandclaspCutOffFromKubernetes
        expr: handclasp_kubernetes_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Changes in the cluster do not take effect, deletions included; see /status"
