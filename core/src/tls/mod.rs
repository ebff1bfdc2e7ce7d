//! The only folder that names rustls or a cryptographic library, so that a change of either stays here.

#[cfg(not(feature = "fips"))]
mod aead;
mod callbacks;
#[cfg(feature = "compression")]
mod compression;
mod crypto;
mod deferred_key;
mod early_data;
mod error;
mod exporter;
mod external_key;
mod key_log;
#[cfg(not(feature = "fips"))]
mod key_schedule;
mod providers;
mod random;
mod records;
mod settings;
#[cfg(not(feature = "fips"))]
mod sha256;
mod signer;
#[cfg(not(feature = "fips"))]
mod suites;
#[cfg(feature = "test-util")]
mod test_client;
#[cfg_attr(feature = "fips", path = "ticket_cipher_fips.rs")]
mod ticket_cipher;
mod verify;

pub(crate) use callbacks::{CaNames, Callbacks, Shared};
pub use crypto::fips_module;
pub(crate) use crypto::{Sha2, Sha256, fill_random, sha1, sha256};
pub(crate) use deferred_key::DeferredKey;
pub(crate) use error::{Alert, CertificateAlert, Error, ErrorKind};
pub(crate) use exporter::Exporter;
pub(crate) use key_log::KeyLog;
pub(crate) use providers::Providers;
pub(crate) use random::RandomBytes;
pub(crate) use records::{HandshakeKind, Records};
pub(crate) use settings::Settings;
pub(crate) use signer::{Credential, PrivateKey, public_key_to_spki};
#[cfg(feature = "test-util")]
pub(crate) use test_client::TestClient;
pub(crate) use ticket_cipher::{NONCE_LENGTH, TAG_LENGTH, TicketCipher};
pub(crate) use verify::{Proof, Pss, is_signed_as, is_signed_by, signature_algorithms, suits};
