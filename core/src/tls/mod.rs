//! The only folder that names rustls or a cryptographic library, so that a change of either stays here.

mod callbacks;
mod crypto;
mod early_data;
mod error;
mod key_log;
mod key_schedule;
mod providers;
mod records;
mod settings;
mod signer;
mod verify;

pub(crate) use callbacks::{CaNames, Callbacks, Shared};
pub(crate) use crypto::{NONCE_LENGTH, Sha256, TAG_LENGTH, TicketCipher, fill_random, sha256};
pub(crate) use error::{Alert, CertificateAlert, Error, ErrorKind};
pub(crate) use key_log::KeyLog;
pub(crate) use providers::Providers;
pub(crate) use records::{HandshakeKind, Records};
pub(crate) use settings::Settings;
pub(crate) use signer::{Credential, Signer};
pub(crate) use verify::{Proof, is_signed_by, signature_algorithms};
