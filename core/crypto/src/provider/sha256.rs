//! aws-lc's SHA-256 in the shape that the `hmac` and `hkdf` crates take.
//!
//! aws-lc-rs allocates, copies and wipes a context of up to 1.2 KB for each hash, which costs more than a short hash
//! does. The `sha2` crate does not, but takes twice as long on a processor without SHA instructions.

#![expect(unsafe_code, reason = "aws-lc-rs does not offer these three functions")]

use aws_lc_sys::{SHA256_CTX, SHA256_Final, SHA256_Init, SHA256_Update};
use hmac::digest::block_api::{
    Block, BlockSizeUser, Buffer, BufferKindUser, Eager, FixedOutputCore, OutputSizeUser, UpdateCore,
};
use hmac::digest::consts::{U32, U64};
use hmac::digest::{HashMarker, Output, buffer_fixed};

buffer_fixed!(
    pub(super) struct Sha256(Context);
    impl: BlockSizeUser OutputSizeUser CoreProxy Update FixedOutput Default Clone HashMarker;
);

#[derive(Clone)]
pub(super) struct Context(SHA256_CTX);

impl Context {
    pub(super) fn update(&mut self, data: &[u8]) {
        // SAFETY: the context was initialised, and the pointer and the length are those of one slice.
        let done = unsafe { SHA256_Update(&mut self.0, data.as_ptr().cast(), data.len()) };
        assert_eq!(done, 1, "SHA256_Update cannot fail");
    }

    pub(super) fn finish(&mut self) -> [u8; 32] {
        let mut digest = [0; 32];
        // SAFETY: the context was initialised for SHA-256, so this writes 32 bytes.
        let done = unsafe { SHA256_Final(digest.as_mut_ptr(), &mut self.0) };
        assert_eq!(done, 1, "SHA256_Final cannot fail");
        digest
    }
}

impl Default for Context {
    fn default() -> Self {
        let mut context = Self(SHA256_CTX::default());
        // SAFETY: it only writes to the context.
        let done = unsafe { SHA256_Init(&mut context.0) };
        assert_eq!(done, 1, "SHA256_Init cannot fail");
        context
    }
}

/// Under HMAC, the state is as good as the key.
impl Drop for Context {
    fn drop(&mut self) {
        self.0 = SHA256_CTX::default();
        zeroize::optimization_barrier(&self.0);
    }
}

impl UpdateCore for Context {
    fn update_blocks(&mut self, blocks: &[Block<Self>]) {
        self.update(Block::<Self>::slice_as_flattened(blocks));
    }
}

impl FixedOutputCore for Context {
    fn finalize_fixed_core(&mut self, rest: &mut Buffer<Self>, digest: &mut Output<Self>) {
        self.update(rest.get_data());
        *digest = self.finish().into();
    }
}

impl HashMarker for Context {}

impl BlockSizeUser for Context {
    type BlockSize = U64;
}

impl BufferKindUser for Context {
    type BufferKind = Eager;
}

impl OutputSizeUser for Context {
    type OutputSize = U32;
}
