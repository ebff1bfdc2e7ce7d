//! A loaded module and its sessions, through tokens that come and go.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::object::{Attribute, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::{Slot, TokenInfo};
use cryptoki::types::AuthPin;
use handclasp::Diagnostic;
use parking_lot::{Mutex, RwLock};

use crate::uri::{KeyName, TokenName, Uri};

pub(crate) struct Module {
    library: Pkcs11,
    /// Every use holds it for reading, and a restart for writing.
    in_use: RwLock<()>,
    /// `None` if other code in the process initialised it.
    next_restart: Mutex<Option<Instant>>,
    idle: Mutex<HashMap<TokenName, Vec<Login>>>,
    /// Hashes of a token's name with a PIN. A token locks after a few wrong tries, and reloads and handshakes retry.
    refused_pins: Mutex<HashSet<Vec<u8>>>,
}

struct Login {
    session: Session,
    /// By the identity of each name, so that a key which is opened again is looked for again.
    keys: Vec<(Weak<KeyName>, ObjectHandle)>,
}

impl Module {
    /// A module has one state for the whole process, so each is loaded once and stays.
    pub(crate) fn load(path: &Path) -> Result<Arc<Self>, Diagnostic> {
        static LOADED: Mutex<BTreeMap<PathBuf, Arc<Module>>> = Mutex::new(BTreeMap::new());
        let fault = |why: String| {
            let message = format!("cannot load the PKCS#11 module {}: {why}", path.display());
            Diagnostic::error(
                "cannot_load_module",
                message,
                "check `module-path`, and the module's own configuration",
            )
        };
        let file = path.canonicalize().map_err(|error| fault(error.to_string()))?;
        let mut loaded = LOADED.lock();
        if let Some(module) = loaded.get(&file) {
            return Ok(module.clone());
        }
        let library = Pkcs11::new(&file).map_err(|error| fault(describe(&error)))?;
        let next_restart = match initialize(&library) {
            Ok(()) => Some(Instant::now() + RESTART_INTERVAL),
            Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => None,
            Err(error) => return Err(fault(describe(&error))),
        };
        let module = Self {
            library,
            in_use: RwLock::default(),
            next_restart: next_restart.into(),
            idle: Mutex::default(),
            refused_pins: Mutex::default(),
        };
        Ok(loaded.entry(file).or_insert(Arc::new(module)).clone())
    }

    /// Runs `work` on an idle session, else on a new one, else on one of the restarted module.
    pub(crate) fn with_key<T>(
        &self,
        uri: &Uri,
        work: impl Fn(&Session, ObjectHandle) -> Result<T, Error>,
    ) -> Result<T, Diagnostic> {
        let is_lost = |outcome: &Result<T, Diagnostic>| {
            outcome.as_ref().is_err_and(|fault| fault.code() == UNAVAILABLE)
        };
        let mut outcome = self.attempt(uri, &work);
        // A session that the token has logged out sees no private key.
        let is_blind = outcome.as_ref().is_err_and(|fault| fault.code() == NO_KEY);
        if (is_lost(&outcome) || is_blind) && self.forget_sessions(&uri.token) {
            outcome = self.attempt(uri, &work);
        }
        if is_lost(&outcome) && self.restart() {
            outcome = self.attempt(uri, &work);
        }
        outcome
    }

    fn attempt<T>(
        &self,
        uri: &Uri,
        work: impl Fn(&Session, ObjectHandle) -> Result<T, Error>,
    ) -> Result<T, Diagnostic> {
        let _in_use = self.in_use.read();
        let idle = self.idle.lock().get_mut(&uri.token).and_then(Vec::pop);
        let mut login = idle.map_or_else(|| self.log_in(uri), Ok)?;
        let outcome = login.key(&uri.key).and_then(|key| work(&login.session, key).map_err(failed));
        self.idle.lock().entry(uri.token.clone()).or_default().push(login);
        outcome
    }

    /// Says whether there were any.
    fn forget_sessions(&self, token: &TokenName) -> bool {
        let _in_use = self.in_use.read();
        let sessions = self.idle.lock().remove(token);
        sessions.is_some()
    }

    /// Some modules see a token again only after this. Says whether it was done.
    fn restart(&self) -> bool {
        let Some(mut next) =
            self.next_restart.try_lock().filter(|next| next.is_some_and(|at| at <= Instant::now()))
        else {
            return false;
        };
        // All other calls wait with us, so one that hangs must not make us wait long or often.
        let Some(_alone) = self.in_use.try_write_for(Duration::from_secs(1)) else {
            *next = Some(Instant::now() + 30 * RESTART_INTERVAL);
            return false;
        };
        // First, for the module will give their numbers to new sessions.
        self.idle.lock().clear();
        _ = self.library.clone().finalize();
        let outcome = initialize(&self.library);
        *next = Some(Instant::now() + RESTART_INTERVAL);
        outcome.is_ok()
    }

    fn log_in(&self, uri: &Uri) -> Result<Login, Diagnostic> {
        let (slot, token) = self.find(&uri.token)?;
        let (session, pin) = (self.library.open_ro_session(slot).map_err(failed)?, uri.pin()?);
        let parts = zeroize::Zeroizing::new([token.serial_number(), token.label(), &pin].join("\0"));
        let (attempt, mut refused) =
            (digest(&SHA256, parts.as_bytes()).as_ref().to_vec(), self.refused_pins.lock());
        if !refused.contains(&attempt) {
            match session.login(UserType::User, Some(&AuthPin::from(pin.as_str()))) {
                Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => {
                    return Ok(Login { session, keys: Vec::new() });
                }
                Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange, _)) => {
                    refused.insert(attempt);
                }
                Err(error) => return Err(failed(error)),
            }
        }
        let remedy =
            "correct the PIN. So that the token does not lock, this one is not tried again until a restart";
        Err(Diagnostic::error("wrong_pin", format!("the token `{}` refused the PIN", token.label()), remedy))
    }

    fn find(&self, name: &TokenName) -> Result<(Slot, TokenInfo), Diagnostic> {
        let fits = |wanted: &Option<String>, has: &str| wanted.as_ref().is_none_or(|wanted| wanted == has);
        let slots = self.library.get_slots_with_token().map_err(failed)?;
        let tokens =
            slots.into_iter().filter_map(|slot| Some((slot, self.library.get_token_info(slot).ok()?)));
        let mut found = tokens.filter(|(slot, token)| {
            token.token_initialized()
                && name.slot.is_none_or(|id| id == slot.id())
                && fits(&name.label, token.label())
                && fits(&name.serial, token.serial_number())
                && fits(&name.model, token.model())
                && fits(&name.manufacturer, token.manufacturer_id())
        });
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(Diagnostic::error(UNAVAILABLE, "no token matches the key URI", CONNECT)),
            // The PIN of one is a wrong try on another.
            _ => Err(Diagnostic::error(
                "invalid_key_uri",
                "several tokens match the key URI",
                "add `token` or `serial`",
            )),
        }
    }
}

impl Login {
    fn key(&mut self, name: &Arc<KeyName>) -> Result<ObjectHandle, Diagnostic> {
        if let Some((_, key)) = self.keys.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(name)) {
            return Ok(*key);
        }
        let mut template = vec![Attribute::Class(ObjectClass::PRIVATE_KEY)];
        template.extend(name.label.clone().map(Attribute::Label));
        template.extend(name.id.clone().map(Attribute::Id));
        match self.session.find_objects(&template).map_err(failed)?[..] {
            [key] => {
                self.keys.retain(|(known, _)| known.strong_count() > 0);
                self.keys.push((Arc::downgrade(name), key));
                Ok(key)
            }
            ref found => {
                let message = format!("{} private keys on the token match the key URI", found.len());
                Err(Diagnostic::error(NO_KEY, message, "name exactly one, by `object` or `id`"))
            }
        }
    }
}

fn initialize(library: &Pkcs11) -> Result<(), Error> {
    library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))
}

fn failed(error: Error) -> Diagnostic {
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
        ) => Diagnostic::error("signer_failed", message, "use a key that the token can sign with"),
        _ => Diagnostic::error(UNAVAILABLE, message, CONNECT),
    }
}

/// cryptoki's own text for a return value is a paragraph of the standard.
fn describe(error: &Error) -> String {
    match error {
        Error::Pkcs11(value, function) => format!("{value:?} from C_{function:?}"),
        other => other.to_string(),
    }
}

const UNAVAILABLE: &str = "token_unavailable";
const NO_KEY: &str = "no_such_key";
const CONNECT: &str = "check that the token is connected and unlocked, and its name in the URI";
const RESTART_INTERVAL: Duration = Duration::from_secs(2);
