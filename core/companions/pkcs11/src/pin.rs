//! Logging in, with care: a token locks after a few wrong PINs, and handshakes, reloads and service managers all retry.

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA256, digest};
use cryptoki::context::Pkcs11;
use cryptoki::error::{Error, RvError};
use cryptoki::session::{SessionState, UserType};
use cryptoki::types::AuthPin;
use handclasp::Diagnostic;
use parking_lot::Mutex;

use crate::faults::failed;
use crate::sessions::Login;
use crate::uri::{Uri, no_pin};

/// Hashes of a token's name with a PIN that it has refused.
#[derive(Default)]
pub(crate) struct Pins(Mutex<HashSet<Vec<u8>>>);

impl Pins {
    /// Logs in as `user`, if that is needed.
    pub(crate) fn log_in(
        &self,
        library: &Pkcs11,
        Login { session, slot, .. }: &Login,
        uri: &Uri,
        user: UserType,
    ) -> Result<(), Diagnostic> {
        // Locked first, so that the token's count of tries is not stale by the time of ours.
        let (pin, mut refused) = (uri.pin()?, self.0.lock());
        let token = library.get_token_info(*slot).map_err(failed)?;
        let label = token.label();
        if matches!(user, UserType::User) {
            // A token that needs no login may still hide some keys behind one.
            let is_wanted = token.login_required() || pin.is_some() && token.user_pin_initialized();
            let state = session.get_session_info().map_err(failed)?.session_state();
            if !is_wanted || matches!(state, SessionState::RoUser) {
                return Ok(());
            }
        }
        if pin.is_none() && !token.protected_authentication_path() {
            return Err(no_pin(&format!(
                "the token `{label}` asks for a PIN, and the key URI has no `pin-source`"
            )));
        }
        if token.user_pin_locked() {
            let remedy = "have its security officer unlock it, and check the PIN";
            return Err(Diagnostic::error(
                "pin_locked",
                format!("the token `{label}` has locked its PIN"),
                remedy,
            ));
        }
        // With no PIN, a person types it on the token's own pad.
        let Some(pin) = pin else { return logged_in(session.login(user, None)).map_err(failed_at_pad) };
        // A key may have a PIN of its own, and its refusal says nothing of the token's.
        let role = if matches!(user, UserType::User) { "user" } else { "key" };
        let parts = zeroize::Zeroizing::new([token.serial_number(), label, role, &pin].join("\0"));
        let attempt = digest(&SHA256, parts.as_bytes()).as_ref().to_vec();
        if !refused.contains(&attempt) {
            if token.user_pin_final_try() {
                let message = format!("one more wrong PIN would lock the token `{label}`, so none is tried");
                let remedy =
                    "check the PIN, and log in once with the token's own tool, which restores its tries";
                return Err(Diagnostic::error("pin_final_try", message, remedy));
            }
            match logged_in(session.login(user, Some(&AuthPin::from(pin.as_str())))) {
                Err(error) if is_wrong_pin(&error) => refused.insert(attempt),
                outcome => return outcome.map_err(failed),
            };
        }
        let remedy =
            "correct the PIN. So that the token does not lock, this one is not tried again until a restart";
        Err(Diagnostic::error("wrong_pin", format!("the token `{label}` refused the PIN"), remedy))
    }
}

fn logged_in(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
        other => other,
    }
}

fn failed_at_pad(error: Error) -> Diagnostic {
    match is_wrong_pin(&error) {
        true => Diagnostic::error("wrong_pin", "the token refused the PIN from its pad", "type it again"),
        false => failed(error),
    }
}

fn is_wrong_pin(error: &Error) -> bool {
    matches!(error, Error::Pkcs11(RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange, _))
}
