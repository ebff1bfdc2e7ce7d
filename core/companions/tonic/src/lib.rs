#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod addresses;
mod incoming;
mod serve;

use handclasp::{Identity, Session};
use tonic::{Request, Status};

pub use crate::addresses::{AddressLayer, WithAddresses};
pub use crate::incoming::{Connection, Incoming};
pub use crate::serve::{Vouches, serve};

/// What a request knows of its connection.
pub trait RequestExt {
    /// The TLS session.
    ///
    /// # Errors
    ///
    /// `INTERNAL` if the request did not come through an [`Incoming`].
    fn tls(&self) -> Result<&Session, Status>;

    /// The verified client.
    ///
    /// # Errors
    ///
    /// `UNAUTHENTICATED` if there is none.
    fn client(&self) -> Result<&Identity, Status> {
        self.tls()?
            .client()
            .verified()
            .ok_or_else(|| Status::unauthenticated("no verified client certificate"))
    }
}

impl<T> RequestExt for Request<T> {
    fn tls(&self) -> Result<&Session, Status> {
        self.extensions().get().ok_or_else(|| Status::internal("the request has no TLS session"))
    }
}
