apiVersion: config.openshift.io/v1
kind: APIServer
metadata: {name: cluster}
spec:
  tlsAdherence: StrictAllComponents
  tlsSecurityProfile:
    type: Custom
    custom:
      minTLSVersion: VersionTLS12
      ciphers: [ECDHE-RSA-AES128-GCM-SHA256, TLS_AES_128_GCM_SHA256, AES128-SHA]
      groups: [X25519MLKEM768, X25519, secp521r1]
