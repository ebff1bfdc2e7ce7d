//! The ciphers and derivations with which a password opens a key file. No connection uses them.

#![expect(unsafe_code, reason = "aws-lc-rs does not offer the old ciphers, scrypt or every hash")]

use std::ptr::{null, null_mut};

use aws_lc_sys as sys;
pub use pkcs12::kdf::Pkcs12KeyType as Purpose;
use pkcs12::kdf::derive_key;
use zeroize::Zeroizing;

/// A key or a plaintext.
pub type Secret = Zeroizing<Vec<u8>>;

/// Block ciphers are in CBC mode, with padding.
#[derive(Clone, Copy, Debug)]
pub enum Cipher {
    Aes128,
    Aes192,
    Aes256,
    Des,
    TwoKeyDes,
    ThreeKeyDes,
    /// With the length of its key in bytes.
    Rc2(u8),
    /// The same.
    Rc4(u8),
}

impl Cipher {
    pub fn key_length(self) -> usize {
        match self {
            Self::Des => 8,
            Self::Aes128 | Self::TwoKeyDes => 16,
            Self::Aes192 | Self::ThreeKeyDes => 24,
            Self::Aes256 => 32,
            Self::Rc2(length) | Self::Rc4(length) => length.into(),
        }
    }

    pub fn iv_length(self) -> usize {
        // SAFETY: it reads a static table.
        unsafe { sys::EVP_CIPHER_iv_length(self.table()) as usize }
    }

    /// `None` if a length or the padding is wrong.
    pub fn decrypt(self, key: &[u8], iv: &[u8], data: &[u8]) -> Option<Secret> {
        if key.len() != self.key_length() || iv.len() != self.iv_length() {
            return None;
        }
        let length = data.len().try_into().ok()?;
        let mut plain = Secret::new(vec![0; data.len() + LARGEST_BLOCK]);
        let (out, mut first, mut last) = (plain.as_mut_ptr(), 0, 0);
        // SAFETY: the context is used only if it was made, and is freed once. The key and the IV have the lengths that it
        // is set to read. The two calls that decrypt together write at most one block more than they are given.
        let is_done = unsafe {
            let context = sys::EVP_CIPHER_CTX_new();
            let is_done = !context.is_null()
                && sys::EVP_DecryptInit_ex(context, self.table(), null_mut(), null(), null()) == 1
                && sys::EVP_CIPHER_CTX_set_key_length(context, key.len() as _) == 1
                && (!matches!(self, Self::Rc2(_)) || {
                    let bits = 8 * key.len() as i32;
                    sys::EVP_CIPHER_CTX_ctrl(context, sys::EVP_CTRL_SET_RC2_KEY_BITS, bits, null_mut()) == 1
                })
                && sys::EVP_DecryptInit_ex(context, null(), null_mut(), key.as_ptr(), iv.as_ptr()) == 1
                && sys::EVP_DecryptUpdate(context, out, &mut first, data.as_ptr(), length) == 1
                && sys::EVP_DecryptFinal_ex(context, out.add(first as usize), &mut last) == 1;
            sys::EVP_CIPHER_CTX_free(context);
            is_done
        };
        plain.truncate(first as usize + last as usize);
        is_done.then_some(plain)
    }

    fn table(self) -> *const sys::EVP_CIPHER {
        // SAFETY: each takes nothing, and gives a static table.
        unsafe {
            match self {
                Self::Aes128 => sys::EVP_aes_128_cbc(),
                Self::Aes192 => sys::EVP_aes_192_cbc(),
                Self::Aes256 => sys::EVP_aes_256_cbc(),
                Self::Des => sys::EVP_des_cbc(),
                Self::TwoKeyDes => sys::EVP_des_ede_cbc(),
                Self::ThreeKeyDes => sys::EVP_des_ede3_cbc(),
                Self::Rc2(_) => sys::EVP_rc2_cbc(),
                Self::Rc4(_) => sys::EVP_rc4(),
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Hash {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
    Sha512_224,
    Sha512_256,
}

impl Hash {
    pub fn length(self) -> usize {
        // SAFETY: it reads a static table.
        unsafe { sys::EVP_MD_size(self.table()) }
    }

    pub fn is_hmac(self, key: &[u8], data: &[u8], tag: &[u8]) -> bool {
        let (mut own, mut length) = ([0; sys::EVP_MAX_MD_SIZE as usize], 0);
        // SAFETY: each pointer goes with its slice's length, and `own` has room for any hash.
        let done = unsafe {
            let (key_at, out) = (key.as_ptr().cast(), own.as_mut_ptr());
            sys::HMAC(self.table(), key_at, key.len(), data.as_ptr(), data.len(), out, &mut length)
        };
        let own = &own[..length as usize];
        !done.is_null() && aws_lc_rs::constant_time::verify_slices_are_equal(own, tag).is_ok()
    }

    /// RFC 8018 section 5.2.
    pub fn pbkdf2(self, password: &[u8], salt: &[u8], count: u32, length: usize) -> Option<Secret> {
        let mut key = Secret::new(vec![0; length]);
        let (text, hash, out) = (password.as_ptr().cast(), self.table(), key.as_mut_ptr());
        // SAFETY: each pointer goes with its slice's length.
        let done = unsafe {
            sys::PKCS5_PBKDF2_HMAC(text, password.len(), salt.as_ptr(), salt.len(), count, hash, length, out)
        };
        (done == 1).then_some(key)
    }

    /// PBKDF1 (RFC 8018 section 5.1), which OpenSSL continues to 32 bytes for its PEM files.
    pub fn pbkdf1(self, password: &[u8], salt: &[u8; 8], count: u32) -> Option<Secret> {
        let (shape, hash) = (Cipher::Aes256, self.table());
        let mut key = Secret::new(vec![0; shape.key_length()]);
        let (text, out) = (password.as_ptr(), key.as_mut_ptr());
        // SAFETY: it reads eight bytes of salt, and writes one key of that cipher and no IV.
        let done = unsafe {
            sys::EVP_BytesToKey(
                shape.table(),
                hash,
                salt.as_ptr(),
                text,
                password.len(),
                count,
                out,
                null_mut(),
            )
        };
        (done > 0).then_some(key)
    }

    /// RFC 7292 appendix B.2, which aws-lc has but does not export. `None` for MD5.
    pub fn pkcs12_kdf(
        self,
        password: &[u8],
        salt: &[u8],
        count: u32,
        purpose: Purpose,
        length: usize,
    ) -> Option<Secret> {
        let derive = match self {
            Self::Md5 => return None,
            Self::Sha1 => derive_key::<sha1::Sha1>,
            Self::Sha224 => derive_key::<sha2::Sha224>,
            Self::Sha256 => derive_key::<sha2::Sha256>,
            Self::Sha384 => derive_key::<sha2::Sha384>,
            Self::Sha512 => derive_key::<sha2::Sha512>,
            Self::Sha512_224 => derive_key::<sha2::Sha512_224>,
            Self::Sha512_256 => derive_key::<sha2::Sha512_256>,
        };
        derive(password, salt, purpose, count.try_into().ok()?, length).ok().map(Secret::new)
    }

    fn table(self) -> *const sys::EVP_MD {
        // SAFETY: each takes nothing, and gives a static table.
        unsafe {
            match self {
                Self::Md5 => sys::EVP_md5(),
                Self::Sha1 => sys::EVP_sha1(),
                Self::Sha224 => sys::EVP_sha224(),
                Self::Sha256 => sys::EVP_sha256(),
                Self::Sha384 => sys::EVP_sha384(),
                Self::Sha512 => sys::EVP_sha512(),
                Self::Sha512_224 => sys::EVP_sha512_224(),
                Self::Sha512_256 => sys::EVP_sha512_256(),
            }
        }
    }
}

/// RFC 7914, with its N, r and p.
pub fn scrypt(password: &[u8], salt: &[u8], cost: [u32; 3], length: usize) -> Option<Secret> {
    let (mut key, [n, r, p]) = (Secret::new(vec![0; length]), cost.map(u64::from));
    let (text, out) = (password.as_ptr().cast(), key.as_mut_ptr());
    // SAFETY: each pointer goes with its slice's length.
    let done = unsafe {
        sys::EVP_PBE_scrypt(
            text,
            password.len(),
            salt.as_ptr(),
            salt.len(),
            n,
            r,
            p,
            SCRYPT_MEMORY,
            out,
            length,
        )
    };
    (done == 1).then_some(key)
}

const LARGEST_BLOCK: usize = 16;
const SCRYPT_MEMORY: usize = 256 << 20;
