//! The only folder that names rustls or a cryptographic library, so that a change of either stays here.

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
mod key_schedule;
mod providers;
mod random;
mod records;
mod settings;
mod sha256;
mod signer;
mod suites;
#[cfg(feature = "test-util")]
mod test_client;
mod verify;

pub(crate) use callbacks::{CaNames, Callbacks, Shared};
pub(crate) use crypto::{NONCE_LENGTH, Sha2, Sha256, TAG_LENGTH, TicketCipher, fill_random, sha1, sha256};
pub(crate) use deferred_key::DeferredKey;
pub(crate) use error::{Alert, CertificateAlert, Error, ErrorKind};
pub(crate) use exporter::Exporter;
pub(crate) use key_log::KeyLog;
pub(crate) use providers::Providers;
pub(crate) use random::{RandomBytes, fill_public};
pub(crate) use records::{HandshakeKind, Records};
pub(crate) use settings::Settings;
pub(crate) use signer::{Credential, PrivateKey, public_key_to_spki};
#[cfg(feature = "test-util")]
pub(crate) use test_client::TestClient;
pub(crate) use verify::{Proof, Pss, is_signed_as, is_signed_by, signature_algorithms, suits};
