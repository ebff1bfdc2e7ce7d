macro_rules! failure_kinds {
    ($($kind:ident $name:literal $description:literal,)*) => {
        /// The ways in which a handshake fails.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FailureKind {
            $(#[doc = concat!("`", $name, "`: ", $description, ".")] $kind,)*
        }

        impl FailureKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// A stable name for logs and metrics.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            pub(crate) fn description(self) -> &'static str {
                match self { $(Self::$kind => $description,)* }
            }
        }
    };
}

failure_kinds! {
    EmptyProbe "empty_probe" "the peer closed without sending anything, as health checks do",
    PeerClosed "peer_closed" "the peer closed in the middle of the handshake",
    PeerAlert "peer_alert" "the peer gave up with an alert",
    Timeout "timeout" "the handshake deadline passed",
    Transport "transport" "the transport failed",
    UntrustedProxy "untrusted_proxy" "the port expects the PROXY protocol, and the peer is not one of its proxies",
    InvalidProxyHeader "invalid_proxy_header" "a proxy did not start with a valid PROXY header",
    PlainHttp "plain_http" "the peer sent plain HTTP to a TLS port",
    NotTls "not_tls" "the peer did not speak TLS",
    MalformedHello "malformed_hello" "the ClientHello is malformed",
    TooLarge "too_large" "a handshake message is too large",
    InvalidServerName "invalid_server_name" "the SNI is not a host name",
    UnknownName "unknown_name" "no listener or certificate serves that name",
    ListenerClosed "listener_closed" "the listener for that name does not serve",
    WrongMode "wrong_mode" "a passthrough listener cannot terminate, nor a validating port pass through",
    NoCommonVersion "no_common_version" "the client offers no allowed TLS version",
    NoCommonGroup "no_common_group" "the client offers no allowed key exchange group",
    NoCommonCipher "no_common_cipher" "the client offers no allowed cipher suite",
    NoCommonAlpn "no_common_alpn" "the client offers no allowed ALPN protocol",
    NoUsableCertificate "no_usable_certificate" "the client can use none of the certificates for that name",
    ClientCertificate "client_certificate" "the client is not admitted",
    Protocol "protocol" "the peer broke the TLS protocol",
    PolicyChanged "policy_changed" "a reload changed the port during the handshake",
    PortRemoved "port_removed" "a reload removed the port",
    Refused "refused" "the application refused the hello",
    Abandoned "abandoned" "the application dropped the handshake",
    TooManyConnections "too_many_connections" "dropped at the limit on connections",
    TooManyFromSource "too_many_from_source" "dropped at the limit on connections from one address",
    TooManyHandshakes "too_many_handshakes" "dropped at the limit on pending handshakes",
    TooManyBytes "too_many_bytes" "dropped at the limit on bytes held for pending handshakes",
    Internal "internal" "the engine failed",
    ShuttingDown "shutting_down" "the server is shutting down",
    NotAuthorized "not_authorized" "the application refused a client that the port would admit",
    SignerFailed "signer_failed" "the signer that holds our key failed",
    SignerTimeout "signer_timeout" "the handshake deadline passed while it waited for the signer",
    SignerBusy "signer_busy" "too many handshakes wait for the signer",
    AcmeChallenge "acme_challenge" "a CA validated a name, and the connection was closed as it should be",
}
