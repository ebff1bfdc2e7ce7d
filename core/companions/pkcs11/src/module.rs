//! A loaded module and its sessions, through tokens that come and go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::session::UserType;
use cryptoki::slot::Slot;
use handclasp::{Diagnostic, SignatureScheme};
use parking_lot::{Mutex, RwLock};

use crate::bare_sign::BareSign;
use crate::faults::{CANNOT_SIGN, CONNECT, NO_KEY, UNAVAILABLE, describe, failed};
use crate::mechanism;
use crate::pin::Pins;
use crate::sessions::{Found, Login, Sessions};
use crate::uri::{TokenName, Uri};

pub(crate) struct Module {
    library: Pkcs11,
    /// Every use holds it for reading, and a restart for writing.
    in_use: RwLock<()>,
    /// `None` if other code in the process initialised it.
    next_restart: Mutex<Option<Instant>>,
    sessions: Mutex<Sessions>,
    pins: Pins,
    bare: BareSign,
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
        let bare = BareSign::new(&file).map_err(|error| fault(describe(&error)))?;
        let next_restart = match initialize(&library) {
            Ok(()) => Some(Instant::now() + RESTART_INTERVAL),
            Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => None,
            Err(error) => return Err(fault(describe(&error))),
        };
        let module = Self {
            library,
            in_use: RwLock::default(),
            next_restart: next_restart.into(),
            sessions: Mutex::default(),
            pins: Pins::default(),
            bare,
        };
        Ok(loaded.entry(file).or_insert(Arc::new(module)).clone())
    }

    pub(crate) fn find_key(&self, uri: &Uri) -> Result<(), Diagnostic> {
        self.with_key(uri, |_, _| Ok(()))
    }

    pub(crate) fn sign(
        &self,
        uri: &Uri,
        scheme: SignatureScheme,
        message: &[u8],
    ) -> Result<Vec<u8>, Diagnostic> {
        self.with_key(uri, |login, key| {
            mechanism::sign(scheme, message, |mechanism, data| {
                if !key.always_authenticate {
                    return login.session.sign(mechanism, key.handle, data).map_err(failed);
                }
                login.session.sign_init(mechanism, key.handle).map_err(failed)?;
                self.pins.log_in(&self.library, login, uri, UserType::ContextSpecific)?;
                self.bare.sign(&login.session, data).map_err(failed)
            })
        })
    }

    /// Runs `work` on an idle session, else on a new one, else on one of the restarted module.
    fn with_key<T>(
        &self,
        uri: &Uri,
        work: impl Fn(&Login, Found) -> Result<T, Diagnostic>,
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
        work: impl Fn(&Login, Found) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let _in_use = self.in_use.read();
        let idle = self.sessions.lock().take(&uri.token);
        let mut login = idle.map_or_else(|| self.log_in(uri), Ok)?;
        let outcome = login.key(&uri.key).and_then(|key| work(&login, key));
        // A login that fails in the middle of a signature leaves that open, and only closing the session ends it.
        if outcome
            .as_ref()
            .err()
            .is_none_or(|fault| [UNAVAILABLE, NO_KEY, CANNOT_SIGN].contains(&fault.code()))
        {
            self.sessions.lock().give_back(&uri.token, login);
        }
        outcome
    }

    /// Says whether there were any.
    fn forget_sessions(&self, token: &TokenName) -> bool {
        let _in_use = self.in_use.read();
        let sessions = self.sessions.lock().take_all(token);
        !sessions.is_empty()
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
        *self.sessions.lock() = Sessions::default();
        _ = self.library.clone().finalize();
        let outcome = initialize(&self.library);
        *next = Some(Instant::now() + RESTART_INTERVAL);
        outcome.is_ok()
    }

    /// A new session or, if the token allows no more, the next that comes free.
    fn log_in(&self, uri: &Uri) -> Result<Login, Diagnostic> {
        let (slot, deadline, mut turn) = (self.find(&uri.token)?, Instant::now() + PATIENCE, None);
        while Instant::now() < deadline {
            match self.library.open_ro_session(slot) {
                Err(Error::Pkcs11(RvError::SessionCount, _)) => {}
                opened => {
                    let login = Login::new(opened.map_err(failed)?, slot);
                    return self.pins.log_in(&self.library, &login, uri, UserType::User).map(|()| login);
                }
            }
            let turn = turn.get_or_insert_with(|| self.sessions.lock().wait(slot, deadline));
            if let Ok(login) = turn.recv_timeout(REOPEN_INTERVAL) {
                return Ok(login);
            }
        }
        let message = format!("the token has had no free session for {} seconds", PATIENCE.as_secs());
        Err(Diagnostic::error("token_busy", message, "stop other programs that use it, or raise its limit"))
    }

    fn find(&self, name: &TokenName) -> Result<Slot, Diagnostic> {
        // cryptoki refuses this of a module that sets a reserved flag, which matters only if the URI names the library.
        let library = self.library.get_library_info().ok();
        let slots = self.library.get_slots_with_token().map_err(failed)?;
        let mut found = slots.into_iter().filter(|slot| {
            let about = self.library.get_slot_info(*slot).ok().zip(self.library.get_token_info(*slot).ok());
            about.is_some_and(|(about, token)| {
                token.token_initialized() && name.matches(library.as_ref(), slot.id(), &about, &token)
            })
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

fn initialize(library: &Pkcs11) -> Result<(), Error> {
    library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))
}

/// For a free session. By then the client has waited long enough.
const PATIENCE: Duration = Duration::from_secs(10);
/// Nothing tells us when another program closes a session.
const REOPEN_INTERVAL: Duration = Duration::from_millis(100);
const RESTART_INTERVAL: Duration = Duration::from_secs(2);
