//! In place of `batch`, for a FIPS build and for platforms with no kernel: all the work is aws-lc's, and is done at once.

use std::collections::VecDeque;

use rustls::NamedGroup;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::ALL_KX_GROUPS;
pub use rustls::crypto::aws_lc_rs::sign::{any_ecdsa_type as ecdsa_key, any_supported_type as any_key};

#[derive(Debug)]
pub struct Batch<T>(VecDeque<T>);

impl<T> Batch<T> {
    pub fn start(&mut self, tag: T, step: impl FnOnce() + 'static) {
        step();
        self.0.push_back(tag);
    }

    pub fn finish_one(&mut self) -> Option<T> {
        self.0.pop_front()
    }
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

pub fn aside<R>(work: impl FnOnce() -> R + Send) -> R {
    work()
}

pub fn confirm_in_batch(_key: &[u8], _message: &[u8], _signature: &[u8]) -> bool {
    false
}

pub fn rsa_at_once(_bits: usize) -> Option<usize> {
    None
}

pub fn smallest_batch() -> Option<usize> {
    None
}

pub(crate) fn group(name: NamedGroup) -> Option<&'static dyn SupportedKxGroup> {
    ALL_KX_GROUPS.iter().copied().find(|group| group.name() == name)
}
