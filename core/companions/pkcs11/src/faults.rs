//! What a token's error means for us.

use cryptoki::error::{Error, RvError};
use handclasp::Diagnostic;

pub(crate) fn failed(error: Error) -> Diagnostic {
    use RvError::{
        KeyFunctionNotPermitted, KeySizeRange, KeyTypeInconsistent, MechanismInvalid, MechanismParamInvalid,
    };
    let message = format!("the token failed: {}", describe(&error));
    match error {
        // A client chooses the scheme, so one that the token lacks must not cost the others their sessions.
        Error::NotSupported
        | Error::Pkcs11(
            KeyFunctionNotPermitted
            | KeySizeRange
            | KeyTypeInconsistent
            | MechanismInvalid
            | MechanismParamInvalid,
            _,
        ) => Diagnostic::error(CANNOT_SIGN, message, "use a key that the token can sign with"),
        _ => Diagnostic::error(UNAVAILABLE, message, CONNECT),
    }
}

/// cryptoki's own text for a return value is a paragraph of the standard.
pub(crate) fn describe(error: &Error) -> String {
    match error {
        Error::Pkcs11(value, function) => format!("{value:?} from C_{function:?}"),
        other => other.to_string(),
    }
}

pub(crate) const UNAVAILABLE: &str = "token_unavailable";
pub(crate) const NO_KEY: &str = "no_such_key";
pub(crate) const CANNOT_SIGN: &str = "signer_failed";
pub(crate) const CONNECT: &str = "check that the token is connected and unlocked, and its name in the URI";
