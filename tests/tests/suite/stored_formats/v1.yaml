# Every key of version 1. Never edit it: later releases must load it as it is.
x-anchors: &shared {cert_file: server.crt, key_file: server.key}
tls:
  profile: intermediate
  min_version: "1.2"
  ciphers: [ECDHE-ECDSA-AES128-GCM-SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]
  groups: [X25519MLKEM768, [X25519, secp256r1], secp384r1]
client_validation:
  mode: require
  ca_files: [ca.crt, intermediate.crt]
  pinned_files: [pinned.crt]
  crl_files: [ca.crl]
  allow:
    uris: ["spiffe://example.org/ns/ci/*"]
    dns_names: ["*.clients.test"]
    subjects: [CN=deck]
    fingerprints: ["00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"]
  max_lifetime: 100d
  ignore_extended_key_usage: false
  missing_crl: admit
  stale_crl: refuse
  close_lapsed: true
tickets: {enabled: true, key_file: ticket.keys, lifetime: 1h}
limits:
  handshake_timeout: 60s
  idle_timeout: 5m
  connect_timeout: 500ms
  max_connections: 100
  max_connections_per_source: 50
  max_pending_handshakes: 40
  max_pending_bytes: 16MiB
  handshake_budget: 1ms
  shutdown_delay: 0s
  drain_timeout: 25s
ports:
  - name: public
    listen: [127.0.0.1:0]
    alpn: [http/1.1]
    listeners:
      - {name: web, hostname: "*.example.test", mode: terminate, certificates: [*shared], backend: builtin:inspect}
      - hostname: app.test
        alpn: [h2]
        certificates:
          - {<<: *shared, hostnames: [app.test], ocsp_file: absent.ocsp}
          - {dir: tenants/}
        backend: 127.0.0.1:1
        send_proxy_protocol: true
        backend_tls:
          ca_file: ca.crt
          system_roots: false
          server_name: backend.test
          dns_names: [backend.test]
          uris: ["spiffe://example.org/backend"]
          cert_file: server.crt
          key_file: server.key
  - name: lenient
    listen: 127.0.0.1:0
    tls: {profile: modern}
    client_validation: {mode: insecure-fallback, ca_files: ca.crt}
    listeners: [{certificates: [*shared]}]
  - name: raw
    listen: 127.0.0.1:0
    client_validation: {mode: none}
    accept_proxy_protocol: {from: [127.0.0.0/8], allow_direct: true}
    listeners:
      - {hostname: db.test, mode: passthrough, backend: "unix:db.sock"}
      - {mode: close}
