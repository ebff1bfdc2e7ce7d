//! `C_Sign` by itself. cryptoki calls it only straight after `C_SignInit`, and some keys need a login in between.

#![expect(unsafe_code, reason = "cryptoki has no such call, and ECDSA cannot be signed in parts")]

use std::path::Path;

use cryptoki::context::Function;
use cryptoki::error::{Error, Result, Rv};
use cryptoki::session::Session;

pub(crate) struct BareSign(cryptoki_sys::Pkcs11);

impl BareSign {
    /// `module` must be loaded already.
    pub(crate) fn new(module: &Path) -> Result<Self> {
        // SAFETY: the library is loaded, so this only counts one more user and runs none of its code.
        unsafe { cryptoki_sys::Pkcs11::new(module) }.map(Self).map_err(Error::LibraryLoading)
    }

    /// Ends the operation that `session` has begun.
    pub(crate) fn sign(&self, session: &Session, data: &[u8]) -> Result<Vec<u8>> {
        let get_list = self.0.C_GetFunctionList.as_ref().map_err(|_| Error::NullFunctionPointer)?;
        let mut list = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        Rv::from(unsafe { get_list(&mut list) }).into_result(Function::GetFunctionList)?;
        // SAFETY: a module's list lasts while it is loaded.
        let sign = unsafe { list.as_ref() }.and_then(|list| list.C_Sign).ok_or(Error::NullFunctionPointer)?;
        // In one call, since a token may count a question about the length as the use of its login.
        let mut signature = vec![0; LONGEST];
        let (given, mut length) = (data.len().try_into()?, signature.len().try_into()?);
        // SAFETY: each pointer goes with its slice's length, and the standard has `data` only read.
        let outcome = unsafe {
            sign(session.handle(), data.as_ptr().cast_mut(), given, signature.as_mut_ptr(), &mut length)
        };
        Rv::from(outcome).into_result(Function::Sign)?;
        signature.truncate(length.try_into()?);
        Ok(signature)
    }
}

/// That of RSA with 8192 bits.
const LONGEST: usize = 1024;
