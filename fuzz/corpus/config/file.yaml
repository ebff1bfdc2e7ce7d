x-shared: &pair {cert_file: a.crt, key_file: a.key}
tls:
  profile: intermediate
  min_version: "1.2"
  ciphers: [ECDHE-ECDSA-AES128-GCM-SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]
  groups: [X25519MLKEM768, [X25519, secp256r1], secp384r1]
client_validation:
  mode: require
  ca_files: [ca.crt]
  pinned_files: pinned.crt
  crl_files: [ca.crl]
  allow: {uris: ["spiffe://a.test/ci/*"], dns_names: ["*.ci.test"], subjects: ["CN=a"], fingerprints: []}
  max_lifetime: 30d
  missing_crl: refuse
  close_lapsed: true
tickets: {enabled: true, key_file: ticket.keys, lifetime: 2h}
limits: {handshake_timeout: 10s, max_pending_bytes: 64MiB, max_connections: 100, handshake_budget: 1ms}
ports:
  - listen: [127.0.0.1:8443, "[::1]:8443"]
    name: public
    alpn: [h2, http/1.1]
    listeners:
      - hostname: "*.a.test"
        certificates:
          - {<<: *pair, hostnames: [old.a.test], ocsp_file: a.ocsp}
          - {dir: tenants/}
        backend: app.test:8080
        send_proxy_protocol: true
        backend_tls: {ca_file: ca.crt, server_name: app.test, uris: ["spiffe://a.test/app"], <<: *pair}
      - {name: shut, mode: close}
  - listen: 0.0.0.0:9443
    tls: {profile: post-quantum}
    client_validation: {mode: none}
    accept_proxy_protocol: {from: [127.0.0.0/8], allow_direct: false}
    listeners:
      - {hostname: db.test, mode: passthrough, backend: "unix:db.sock"}
