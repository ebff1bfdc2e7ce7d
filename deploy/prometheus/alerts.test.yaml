# For `promtool test rules`. All is well for an hour, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'handclasp_certificate_expiry_timestamp_seconds{port="443",file="a.crt"}'
        values: 608400+0x200
      - series: 'handclasp_ca_expiry_timestamp_seconds{port="443",file="ca.crt"}'
        values: 2595600+0x200
      - series: 'handclasp_crl_next_update_timestamp_seconds{port="443",file="ca.crl"}'
        values: 3600+0x200
      - series: 'handclasp_crl_expiring{port="443",file="ca.crl"}'
        values: 0+0x60 1+0x140
      - series: 'handclasp_reload_waiting_seconds'
        values: 0+0x60 60+60x140
      - series: 'handclasp_diagnostics{severity="error"}'
        values: 0+0x60 1+0x140
      - series: 'handclasp_port_closed{port="443"}'
        values: 0+0x60 1+0x140
      - series: 'handclasp_handshakes_total{port="443",result="too_many_handshakes"}'
        values: 0+0x60 9+9x140
      - series: 'handclasp_backend_up{port="443",backend="app:80"}'
        values: 1+0x60 0+0x140
      - series: 'handclasp_access_log_lines_lost_total'
        values: 0+0x60 9+9x140
      - series: 'handclasp_fetch_failing{kind="crl"}'
        values: 0+0x60 1+0x140
      - series: 'handclasp_kubernetes_connected'
        values: 1+0x60 0+0x140
    promql_expr_test:
      - expr: ALERTS
        eval_time: 59m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="HandclaspCertificateExpiring",alertstate="firing",severity="warning",port="443",file="a.crt"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspClientCaExpiring",alertstate="firing",severity="warning",port="443",file="ca.crt"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspCrlExpiring",alertstate="firing",severity="warning",port="443",file="ca.crl"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspCrlStale",alertstate="firing",severity="critical",port="443",file="ca.crl"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspReloadWaiting",alertstate="firing",severity="critical"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspFilesAtFault",alertstate="firing",severity="warning"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspPortClosed",alertstate="firing",severity="critical",port="443"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspShedding",alertstate="firing",severity="warning",port="443",result="too_many_handshakes"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspBackendDown",alertstate="firing",severity="warning",port="443",backend="app:80"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspAccessLogLosingLines",alertstate="firing",severity="warning"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspFetchFailing",alertstate="firing",severity="warning",kind="crl"}'
            value: 1
          - labels: 'ALERTS{alertname="HandclaspCutOffFromKubernetes",alertstate="firing",severity="critical"}'
            value: 1
