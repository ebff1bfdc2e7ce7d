//! The only folder that names rustls or a cryptographic library, so that a change of either stays here.

mod callbacks;
#[cfg(feature = "compression")]
mod compression;
mod crypto;
mod deferred_key;
mod error;
mod exporter;
mod external_key;
mod key_log;
#[cfg(feature = "quic")]
mod messages;
#[cfg(feature = "quic")]
mod packet_keys;
mod providers;
mod records;
mod settings;
mod signer;
mod standing;
#[cfg(feature = "test-util")]
mod test_client;
#[cfg_attr(feature = "fips", path = "ticket_cipher_fips.rs")]
mod ticket_cipher;
mod verify;

pub(crate) use callbacks::{CaNames, Callbacks, Shared};
pub(crate) use crypto::{Sha2, Sha256, sha1, sha256};
pub(crate) use deferred_key::DeferredKey;
pub(crate) use error::{Alert, CertificateAlert, Error, ErrorKind};
pub(crate) use exporter::Exporter;
pub use handclasp_crypto::fips_module;
#[cfg(all(feature = "pkcs", not(feature = "fips")))]
pub(crate) use handclasp_crypto::passwords;
pub(crate) use handclasp_crypto::{
    Batch, RandomBytes, aside, confirm_in_batch, fill_random, rsa_at_once, smallest_batch,
};
pub(crate) use key_log::KeyLog;
#[cfg(feature = "quic")]
pub(crate) use messages::{Flights, Messages};
#[cfg(feature = "quic")]
pub use packet_keys::{HeaderKey, Keys, PacketKey, PacketKeys, retry_tag};
pub(crate) use providers::Providers;
pub(crate) use records::Records;
pub(crate) use settings::Settings;
pub(crate) use signer::{Credential, PrivateKey, public_key_to_spki};
pub(crate) use standing::{HandshakeKind, Standing, Tls};
#[cfg(feature = "test-util")]
pub(crate) use test_client::TestClient;
pub(crate) use ticket_cipher::{NONCE_LENGTH, TAG_LENGTH, TicketCipher};
pub(crate) use verify::{Proof, Pss, is_signed_as, is_signed_by, signature_algorithms, suits};
