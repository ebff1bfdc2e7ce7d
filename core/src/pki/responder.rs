//! What to ask a certificate's OCSP responder, and whether an answer is from it: RFC 6960.

use std::time::{Duration, SystemTime};

use super::key_files::{KeyPair, Staple};
use super::x509::{Certificate, Element, Fields, Signed, oid, tag};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::tls::sha1;

/// The question about one certificate.
pub(crate) struct Question {
    leaf: Certificate,
    issuer: Certificate,
    pub(crate) url: String,
}

impl Question {
    pub(crate) fn about(pair: &KeyPair) -> Result<Self, Diagnostic> {
        let fault =
            |message, remedy| Diagnostic::error("ocsp_not_fetched", message, remedy).at(pair.origin());
        let mut chain = pair.chain().iter().filter_map(|der| Certificate::parse(der));
        let leaf = chain.next().expect("a pair's leaf has been parsed");
        let url = responder(&leaf).ok_or_else(|| {
            fault("it names no OCSP responder, so nothing can be stapled", "remove `ocsp_fetch`")
        })?;
        let issuer = chain
            .find(|each| each.subject == leaf.issuer && leaf.verify_by(each).is_ok())
            .ok_or_else(|| {
                fault(
                    "its issuer is not in the chain, and OCSP needs that key",
                    "append the issuer's certificate to the file",
                )
            })?;
        Ok(Self { leaf, issuer, url })
    }

    /// Section 4.1.1, with no nonce and with SHA-1, which only names the issuer here: RFC 5019 section 2.1.1.
    pub(crate) fn request(&self) -> Vec<u8> {
        let hash = |data| encode(tag::OCTET_STRING, &sha1(data));
        let algorithm = [encode(tag::OID, oid!("1.3.14.3.2.26")), encode(tag::NULL, &[])].concat();
        let id = [
            encode(tag::SEQUENCE, &algorithm),
            hash(self.leaf.encoded_issuer()),
            hash(self.issuer.bare_key().unwrap_or_default()),
            self.leaf.encoded_serial().to_vec(),
        ];
        // CertID, Request, requestList, TBSRequest and OCSPRequest.
        (0..5).fold(id.concat(), |content, _| encode(tag::SEQUENCE, &content))
    }

    /// Section 3.2, but for the status and the dates.
    pub(crate) fn verify(&self, answer: &[u8], now: SystemTime) -> Result<Staple, Diagnostic> {
        let origin = Origin::new(&self.url);
        refusal(answer).map_or(Ok(()), |refusal| Err(refusal.at(&origin)))?;
        let mut staple = Staple::parse(answer, &origin)?;
        let is_signed = |(signed, extras): (Signed<'_>, Vec<Certificate>)| {
            let mut signers =
                [&self.issuer].into_iter().chain(extras.iter().filter(|each| self.is_delegate(each, now)));
            signers.any(|signer| signed.verify(&signer.key()).is_ok())
        };
        if !basic_response(staple.der()).is_some_and(is_signed) {
            let message = "the OCSP response is malformed, or is not signed, with SHA-256 or better, by the issuer or by its responder";
            return Err(
                Diagnostic::error("bad_ocsp", message, "check the responder, and the way to it").at(&origin)
            );
        }
        staple.limit_undated(UNDATED_LIFE);
        Ok(staple)
    }

    /// Section 4.2.2.2.
    fn is_delegate(&self, responder: &Certificate, now: SystemTime) -> bool {
        let mut purposes = responder.extension(oid!("2.5.29.37")).into_iter().flat_map(Element::items);
        purposes.any(|purpose| purpose.content == oid!("1.3.6.1.5.5.7.3.9"))
            && (responder.not_before..=responder.not_after).contains(&now)
            && responder.issuer == self.issuer.subject
            && responder.verify_by(&self.issuer).is_ok()
    }
}

/// The first `http` or `https` URL for OCSP in its Authority Information Access.
fn responder(leaf: &Certificate) -> Option<String> {
    leaf.extension(oid!("1.3.6.1.5.5.7.1.1"))?.items().find_map(|access| {
        let mut fields = access.sequence()?;
        fields.take(tag::OID).filter(|method| method.content == oid!("1.3.6.1.5.5.7.48.1"))?;
        let url = str::from_utf8(fields.take(tag::primitive(6))?.content).ok()?;
        let is_web = ["http", "https"].contains(&&*url.split_once("://")?.0.to_ascii_lowercase());
        // Windows CAs write a space as it is.
        is_web.then(|| url.trim_end().replace(' ', "%20"))
    })
}

/// The error for an answer that has only a status: section 2.3.
fn refusal(answer: &[u8]) -> Option<Diagnostic> {
    let (status, meaning) = Staple::failure(answer)?;
    let code = if status == "tryLater" { "ocsp_not_fetched" } else { "bad_ocsp" };
    let remedy = "it will be asked again, and an earlier response is stapled until it expires; if this lasts, tell the CA";
    Some(Diagnostic::error(code, format!("the OCSP responder answers `{status}`: {meaning}"), remedy))
}

/// Its signed part, and the certificates that come with it.
///
/// Anyone on the way can add to what is not signed, and a client that cannot parse a staple gives up. So this is strict.
fn basic_response(der: &[u8]) -> Option<(Signed<'_>, Vec<Certificate>)> {
    let mut response = Element::only(der)?.sequence()?;
    response.take(tag::ENUMERATED)?;
    let mut typed = response.take(tag::constructed(0))?.inner()?.sequence()?;
    typed.take(tag::OID).filter(|kind| kind.content == oid!("1.3.6.1.5.5.7.48.1.1"))?;
    let mut basic = typed.take(tag::OCTET_STRING)?.inner()?.sequence()?;
    let signed = Signed::take(&mut basic)?;
    let read = |all: Element<'_>| all.inner()?.sequence()?.each(|each| Certificate::parse(each.whole));
    let extras: Vec<_> = basic.optional(tag::constructed(0), read)?.unwrap_or_default();
    let is_whole = [response, typed, basic].into_iter().all(Fields::is_empty);
    (is_whole && extras.len() <= MAX_CERTIFICATES).then_some((signed, extras))
}

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits = content.len().to_be_bytes();
    let digits = &digits[content.len().leading_zeros() as usize / 8..];
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, content].concat(),
    }
}

/// A response with no `nextUpdate` says that newer information is always to be had.
const UNDATED_LIFE: Duration = Duration::from_secs(3600);
/// Each costs a signature check, and a responder needs one.
const MAX_CERTIFICATES: usize = 8;

#[cfg(test)]
mod tests {
    #[test]
    fn a_length_is_written_in_its_shortest_form() {
        for (length, header) in [(127, &[4, 127][..]), (128, &[4, 0x81, 128]), (256, &[4, 0x82, 1, 0])] {
            let content = vec![7; length];
            assert_eq!(super::encode(4, &content), [header, &content].concat());
        }
    }
}
