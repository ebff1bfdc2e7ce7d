//! One password at work on one file, within a limit on what the file may ask for.

use zeroize::Zeroizing;

use super::algorithms::{Algorithm, Fault, named_cipher, sequence};
use crate::pki::key_files::ber;
use crate::pki::x509::{Element, tag};
use crate::tls::passwords::{Hash, Purpose, Secret, scrypt};

pub(super) struct Password<'a> {
    utf8: &'a [u8],
    /// As the derivation of PKCS#12 takes it: RFC 7292 appendix B.1.
    utf16: Secret,
    iterations_left: u32,
}

impl<'a> Password<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut utf16 = Zeroizing::new(Vec::with_capacity(2 * text.len() + 2));
        utf16.extend(text.encode_utf16().chain([0]).flat_map(u16::to_be_bytes));
        Self { utf8: text.as_bytes(), utf16, iterations_left: 4 * MAX_ITERATIONS }
    }

    /// The empty password without its terminator, as OpenSSL has it when it is given none.
    pub(super) fn absent() -> Self {
        Self { utf16: Secret::default(), ..Self::new("") }
    }

    /// Opens a block whose `DEK-Info` header has this value: RFC 1421 section 4.6.1.3, with OpenSSL's derivation.
    pub(super) fn open_pem(&self, header: &str, data: &[u8]) -> Result<Secret, Fault> {
        let (name, digits) = header.split_once(',').ok_or(Fault::Damaged)?;
        let cipher = named_cipher(name)?;
        let iv = u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2 * cipher.iv_length());
        let iv = &iv.ok_or(Fault::Damaged)?.to_be_bytes()[16 - cipher.iv_length()..];
        let salt = iv.first_chunk().filter(|_| !data.is_empty()).ok_or(Fault::Damaged)?;
        let key = Hash::Md5.pbkdf1(self.utf8, salt, 1).ok_or(Fault::Damaged)?;
        cipher.decrypt(&key[..cipher.key_length()], iv, data).ok_or(Fault::WrongPassword)
    }

    /// Opens an `EncryptedPrivateKeyInfo`: RFC 5958 section 3.
    pub(super) fn open_key(&mut self, info: Element<'_>) -> Result<Secret, Fault> {
        let [scheme, data] = sequence(info)?[..] else { return Err(Fault::Damaged) };
        self.decrypt(scheme, data)
    }

    pub(super) fn decrypt(&mut self, scheme: Element<'_>, data: Element<'_>) -> Result<Secret, Fault> {
        let (scheme, data) = (Algorithm::parse(scheme)?, ber::octets(data).ok_or(Fault::Damaged)?);
        let pair = || <[_; 2]>::try_from(scheme.fields()?).map_err(|_| Fault::Damaged);
        let plain = if scheme.id == PBES2 {
            let [derivation, encryption] = pair()?;
            let encryption = Algorithm::parse(encryption)?;
            let (cipher, iv) = (encryption.cipher()?, encryption.parameters.ok_or(Fault::Damaged)?);
            cipher.decrypt(&self.derive(derivation, Some(cipher.key_length()))?, iv.content, &data)
        } else if let Some(cipher) = scheme.pkcs12_scheme() {
            let [salt, count] = pair()?;
            let count = self.spend(count.count())?;
            let derive = |purpose, length| {
                Hash::Sha1.pkcs12_kdf(&self.utf16, salt.content, count, purpose, length).ok_or(Fault::Damaged)
            };
            let key = derive(Purpose::EncryptionKey, cipher.key_length())?;
            cipher.decrypt(&key, &derive(Purpose::Iv, cipher.iv_length())?, &data)
        } else if let Some((hash, cipher)) = scheme.pbes1_scheme() {
            let [salt, count] = pair()?;
            // OpenSSL 3.2 and later can write a longer salt than the standard has.
            let salt = salt.content.try_into().map_err(|_| scheme.unsupported())?;
            let both = hash.pbkdf1(self.utf8, salt, self.spend(count.count())?).ok_or(Fault::Damaged)?;
            cipher.decrypt(&both[..8], &both[8..16], &data)
        } else {
            return Err(scheme.unsupported());
        };
        plain.ok_or(Fault::WrongPassword)
    }

    /// Checks an archive's `MacData`: RFC 7292 section 4, and RFC 9579.
    pub(super) fn verify(&mut self, mac: Element<'_>, data: &[u8]) -> Result<(), Fault> {
        let [digest, salt, ref count @ ..] = sequence(mac)?[..] else { return Err(Fault::Damaged) };
        let [algorithm, tag] = sequence(digest)?[..] else { return Err(Fault::Damaged) };
        let algorithm = Algorithm::parse(algorithm)?;
        let (hash, key) = if algorithm.id == PBMAC1 {
            let [derivation, hmac] = algorithm.fields()?[..] else { return Err(Fault::Damaged) };
            (Algorithm::parse(hmac)?.hmac()?, self.derive(derivation, None)?)
        } else {
            let hash = algorithm.hash()?;
            let count = self.spend(count.first().map_or(Some(1), |count| count.count()))?;
            let key = hash.pkcs12_kdf(&self.utf16, salt.content, count, Purpose::Mac, hash.length());
            (hash, key.ok_or(Fault::Damaged)?)
        };
        if hash.is_hmac(&key, data, tag.content) { Ok(()) } else { Err(Fault::WrongPassword) }
    }

    /// A key from PBKDF2 or scrypt. With no `length`, the parameters must state one.
    fn derive(&mut self, derivation: Element<'_>, length: Option<usize>) -> Result<Secret, Fault> {
        let derivation = Algorithm::parse(derivation)?;
        // The empty password is tried on anyone's file, which must not get to ask for scrypt's memory.
        if derivation.id != PBKDF2 && (derivation.id != SCRYPT || self.utf8.is_empty()) {
            return Err(derivation.unsupported());
        }
        let fields = derivation.fields()?;
        let salt = fields.first().ok_or(Fault::Damaged)?.content;
        // It is hashed again for each block that is derived.
        if salt.len() > LONGEST_SALT {
            return Err(Fault::TooCostly);
        }
        let number = |at: usize| fields.get(at)?.tagged(tag::INTEGER)?.count();
        let length = |at| {
            let stated = number(at).map(|length| length as usize).filter(|it| MAC_KEY_LENGTHS.contains(it));
            length.or(stated).ok_or(Fault::Damaged)
        };
        let key = if derivation.id == PBKDF2 {
            let hmac = fields.last().and_then(|last| last.tagged(tag::SEQUENCE));
            let hash = hmac.map_or(Ok(Hash::Sha1), |hmac| Algorithm::parse(hmac)?.hmac())?;
            hash.pbkdf2(self.utf8, salt, self.spend(number(1))?, length(2)?)
        } else {
            let cost = [1, 2, 3].map(|at| number(at).unwrap_or(0));
            self.spend(cost.into_iter().reduce(u32::saturating_mul))?;
            scrypt(self.utf8, salt, cost, length(4)?)
        };
        key.ok_or(Fault::Damaged)
    }

    fn spend(&mut self, count: Option<u32>) -> Result<u32, Fault> {
        let count = count.filter(|count| *count > 0).ok_or(Fault::Damaged)?;
        let left = self.iterations_left.checked_sub(count).filter(|_| count <= MAX_ITERATIONS);
        self.iterations_left = left.ok_or(Fault::TooCostly)?;
        Ok(count)
    }
}

/// About a second. OWASP asks for 600,000.
pub(super) const MAX_ITERATIONS: u32 = 1_000_000;
const LONGEST_SALT: usize = 256;
/// From SHA-1's length to SHA-512's. A shorter key could be guessed, and a longer one multiplies the work.
const MAC_KEY_LENGTHS: std::ops::RangeInclusive<usize> = 20..=64;

const PBKDF2: &str = "1.2.840.113549.1.5.12";
const PBES2: &str = "1.2.840.113549.1.5.13";
const PBMAC1: &str = "1.2.840.113549.1.5.14";
const SCRYPT: &str = "1.3.6.1.4.1.11591.4.11";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrypt_takes_no_long_salt_and_no_empty_password() {
        let wrap = |tag: u8, content: &[u8]| match content.len() {
            short @ ..128 => [&[tag, short as u8], content].concat(),
            long => [&[tag, 0x82, (long >> 8) as u8, long as u8], content].concat(),
        };
        let derive = |password, salt: &[u8]| {
            let costs = wrap(0x30, &[wrap(4, salt), vec![2, 1, 2, 2, 1, 1, 2, 1, 1]].concat());
            let whole = wrap(0x30, &[wrap(6, &[0x2b, 6, 1, 4, 1, 0xda, 0x47, 4, 11]), costs].concat());
            Password::new(password).derive(ber::first(&whole).unwrap(), Some(16))
        };
        assert!(derive("secret", &[0; 16]).is_ok());
        assert!(matches!(derive("secret", &[0; 300]), Err(Fault::TooCostly)));
        assert!(matches!(derive("", &[0; 16]), Err(Fault::Unsupported(_))));
    }
}
