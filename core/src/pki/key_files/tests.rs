use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::{Leaf, ca};
use super::*;

fn here() -> Origin {
    Origin::new("f.pem")
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// `text` as tools and editors save it.
fn encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        ("clean", text.into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("BOM", marked.clone().into()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("unmarked UTF-16LE", utf16(text, u16::to_le_bytes)),
        ("unmarked UTF-16BE", utf16(text, u16::to_be_bytes)),
        ("UTF-32LE", marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()),
        ("UTF-32BE", marked.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect()),
        ("Ctrl-Z", format!("{text}\u{1a}").into()),
    ]
}

fn forms(pem: &str, der: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let mut forms = encodings(pem);
    forms.extend([
        ("DER", der.to_vec()),
        ("no last line end", pem.trim_end().into()),
        ("indented", pem.lines().flat_map(|line| ["\t \u{a0}", line, " \n"]).collect::<String>().into()),
        ("on one line", pem.replace('\n', " ").into()),
        ("in JSON", format!("{{\"pem\": {pem:?}}}\n").into()),
        (
            "with text",
            [b"Bag Attributes\n  name: M\xfcller 0\n---\n", pem.as_bytes(), b"# End entity certificate\n"]
                .concat(),
        ),
        ("with Japanese", utf16(&format!("\u{feff}もちもち。\n{pem}"), u16::to_be_bytes)),
    ]);
    forms
}

#[test]
fn trust_settings_are_obeyed_for_their_purpose() {
    use base64::Engine;

    let authority = ca("ca", None);
    let element = |tag, content: &[u8]| [&[tag, content.len() as u8], content].concat();
    let [server, client] = [1, 2].map(|last| element(6, &[0x2b, 6, 1, 5, 5, 7, 3, last]));
    let any = element(6, &[0x55, 0x1d, 0x25, 0]);
    let (trust, reject) = (|oids| element(0x30, oids), |oids| element(0xa0, oids));
    let (fine, refused, damaged) = (Ok(1), Err("distrusted_certificate"), Err("damaged_pem"));
    for (settings, for_clients, for_servers) in [
        (element(0x0c, b"an alias"), fine, fine),
        (trust(&any), fine, fine),
        (trust(&client), fine, refused),
        (trust(&server), refused, fine),
        (reject(&client), refused, fine),
        ([trust(&client), reject(&any)].concat(), refused, refused),
        (vec![0xa0, 9], damaged, damaged),
    ] {
        let body = base64::prelude::BASE64_STANDARD
            .encode([&authority.der()[..], &element(0x30, &settings)].concat());
        let file =
            format!("-----BEGIN TRUSTED CERTIFICATE-----\n{body}\n-----END TRUSTED CERTIFICATE-----\n");
        let read = [client_cas, server_cas].map(|read| read(file.as_bytes(), &here()));
        let outcomes = read.map(|read| read.map(|cas| cas.len()).map_err(|fault| fault.code()));
        assert_eq!(outcomes, [for_clients, for_servers], "{settings:x?}");
    }
}

#[test]
fn text_is_the_same_in_every_encoding_or_is_refused() {
    let clean = "a: é𝄞\u{fffd}\n\nb\u{feff}: 1\n";
    let reads_utf16 = cfg!(any(feature = "pkcs", feature = "yaml"));
    for (name, bytes) in encodings(clean) {
        let is_read = !name.contains("UTF-") || (reads_utf16 && name.contains("UTF-16"));
        let read = text(&bytes, &here()).map(|text| text.to_string()).map_err(|fault| fault.code());
        assert_eq!(read, if is_read { Ok(clean.into()) } else { Err("not_text") }, "{name}");
    }
    assert_eq!(*text("\u{feff}a\n\u{feff}b".as_bytes(), &here()).unwrap(), "a\nb");
    let cut = reads_utf16.then_some((&b"\xff\xfea\0\n\0b"[..], "damaged"));
    for (bad, cause) in
        [(&b"ab\nc\0d"[..], "NUL"), (b"\r\n# M\xfcller\n", "not UTF-8")].into_iter().chain(cut)
    {
        let fault = text(bad, &here()).unwrap_err();
        assert_eq!((fault.code(), fault.origin().line()), ("not_text", Some(2)));
        assert!(fault.message().contains(cause), "{fault}");
    }
}

#[test]
fn a_file_of_cas_says_none_in_every_encoding() {
    for (name, bytes) in encodings("# Müller left\nnone\n") {
        assert_eq!(client_cas(&bytes, &here()), Ok(Vec::new()), "{name}");
    }
}

#[test]
fn any_two_forms_joined_by_cat_give_both_certificates() {
    let (one, two) = (ca("one", None), ca("two", None));
    for (first_name, first) in forms(&one.pem(), one.der()) {
        for (second_name, second) in forms(&two.pem(), two.der()) {
            let read = client_cas(&[&first[..], &second].concat(), &here());
            assert_eq!(read, Ok(vec![one.der().clone(), two.der().clone()]), "{first_name}, {second_name}");
        }
    }
}

#[test]
fn a_key_loads_in_every_form_beside_its_chain_or_apart() {
    let leaf = Leaf::new(&ca("ca", None), "A.Test");
    let chain = leaf.certificate.pem();
    for (name, key) in forms(&leaf.key.serialize_pem(), leaf.key.serialized_der()) {
        let (before, after) = ([&key, chain.as_bytes()].concat(), [chain.as_bytes(), &key].concat());
        for (chain, key) in [(chain.as_bytes(), &key), (&before, &before), (&after, &after)] {
            let pair = KeyPair::from_bytes(chain, key).unwrap_or_else(|fault| panic!("{name}: {fault}"));
            assert_eq!(pair.chain(), [leaf.certificate.der().clone()], "{name}");
            assert_eq!((pair.hostnames(), pair.warnings()), (&["a.test".parse().unwrap()][..], &[][..]));
        }
    }
}

#[test]
fn a_file_cut_inside_a_block_is_an_error() {
    let (one, two) = (ca("one", None), ca("two", None));
    for first in [one.pem().as_bytes(), one.der()] {
        for second in [two.pem().trim_end().as_bytes(), two.der()] {
            for cut in 1..second.len() {
                let fault = client_cas(&[first, &second[..cut]].concat(), &here()).unwrap_err();
                assert_eq!(fault.code(), "truncated_file", "cut at {cut}");
            }
        }
    }
}

#[test]
fn der_whose_start_is_damaged_is_not_passed_over_as_text() {
    let (one, two) = (ca("one", None), ca("two", None));
    let damaged = |at: usize, byte| [&two.der()[..at], &[byte], &two.der()[at + 1..]].concat();
    let rejecting_clients = [0x30, 12, 0xa0, 10, 6, 8, 0x2b, 6, 1, 5, 5, 7, 3, 2].to_vec();
    for rest in [damaged(0, 0x31), damaged(1, 0x02), damaged(4, 0x31), rejecting_clients] {
        for first in [one.pem().as_bytes(), one.der()] {
            let fault = client_cas(&[first, &rest].concat(), &here()).unwrap_err();
            assert_eq!(fault.code(), "truncated_file");
        }
    }
}

#[test]
fn an_object_that_is_zeroed_or_has_only_its_end_left_is_an_error() {
    let (one, two) = (ca("one", None), ca("two", None));
    let (pem, zeros, end) = (one.pem(), vec![0; two.der().len()], &two.der()[two.der().len() - 120..]);
    for (whole, remains) in [(&one.der()[..], &zeros[..]), (pem.as_bytes(), &zeros), (one.der(), end)] {
        for file in [[whole, remains], [remains, whole]] {
            assert_eq!(client_cas(&file.concat(), &here()).unwrap_err().code(), "truncated_file");
        }
    }
}

#[test]
fn a_damaged_block_is_an_error_at_its_line() {
    let (good, pem) = (ca("one", None).pem(), ca("two", None).pem());
    let without = |skip| {
        pem.split_inclusive('\n').enumerate().filter(|(at, _)| *at != skip).map(|(_, line)| line).collect()
    };
    let start = good.lines().count() + 1;
    for (damaged, line) in [
        (without(2), start),
        (without(0), start + pem.lines().count() - 2),
        (pem.replace("-----", "––"), start),
        (pem.replace("BEGIN", "begin").replace("END", "end"), start),
        (pem.replacen("MI", "M!", 1), start),
        (pem.lines().map(|line| format!("# {line}\n")).collect(), start),
    ] {
        let fault = client_cas(format!("{good}{damaged}").as_bytes(), &here()).unwrap_err();
        assert_eq!((fault.code(), fault.origin().line()), ("damaged_pem", Some(line)), "{damaged}");
    }
}

#[test]
fn content_decides_the_kind_and_the_wrong_kind_is_named() {
    let authority = ca("ca", None);
    let leaf = Leaf::new(&authority, "a.test");
    let params = rcgen::CertificateRevocationListParams {
        this_update: rcgen::date_time_ymd(2020, 1, 1),
        next_update: rcgen::date_time_ymd(2090, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![],
        key_identifier_method: rcgen::KeyIdMethod::Sha256,
    };
    let crl = params.signed_by(&authority).unwrap();
    for (name, form) in forms(&crl.pem().unwrap(), crl.der()) {
        assert_eq!(crls(&form, &here()), Ok(vec![crl.der().clone()]), "{name}");
    }
    let relabelled = authority.pem().replace("CERTIFICATE", "X509 CERTIFICATE");
    assert_eq!(client_cas(relabelled.as_bytes(), &here()).unwrap().len(), 1);
    let request = rcgen::CertificateParams::default().serialize_request(&leaf.key).unwrap();
    for (content, says) in [
        (authority.pem() + &crl.pem().unwrap(), "holds a CRL where a certificate belongs"),
        (leaf.both(), "holds a private key where"),
        (request.pem().unwrap(), "holds a certificate request"),
        (leaf.key.public_key_pem(), "holds a public key"),
        ("\n".into(), "it is empty"),
        ("LS0tLS1CRUdJTiBDRVJU".into(), "base64 with no BEGIN line"),
        ("<html>404</html>".into(), "neither PEM nor DER"),
    ] {
        let fault = client_cas(content.as_bytes(), &here()).unwrap_err();
        assert!(fault.message().contains(says), "{fault}");
    }
}

#[test]
fn a_pair_that_cannot_be_served_says_why() {
    let authority = ca("ca", None);
    let (leaf, other) = (Leaf::new(&authority, "a.test"), Leaf::new(&authority, "b.test"));
    let (chain, key, other_key) =
        (leaf.certificate.pem(), leaf.key.serialize_pem(), other.key.serialize_pem());
    for (chain, key, code) in [
        (&chain, &other_key, "key_mismatch"),
        (&key, &chain, "swapped_paths"),
        (&chain, &chain, "wrong_content"),
        (&key, &key, "wrong_content"),
        (&chain, &(key.clone() + &other_key), "several_keys"),
        (&chain, &" ".repeat(SMALL_LIMIT as usize + 1), "file_too_large"),
    ] {
        assert_eq!(KeyPair::from_bytes(chain.as_bytes(), key.as_bytes()).unwrap_err().code(), code);
    }
}

#[test]
fn the_leaf_is_sent_first_and_an_unused_block_is_reported() {
    let authority = ca("ca", None);
    let leaf = Leaf::new(&authority, "a.test");
    let chain = authority.pem() + &leaf.certificate.pem() + &authority.pem() + &leaf.key.public_key_pem();
    let pair = KeyPair::from_bytes(chain.as_bytes(), leaf.key.serialized_der()).unwrap();
    assert_eq!(pair.chain(), [leaf.certificate.der().clone(), authority.der().clone()]);
    assert_eq!(Vec::from_iter(pair.warnings().iter().map(Diagnostic::code)), ["unused_block", "chain_order"]);
}

#[test]
fn only_regular_files_within_the_limit_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let code = |path: &Path| read_file(path, 4).unwrap_err().code();
    let path = folder.path().join("file");
    assert_eq!((code(&path), code(folder.path())), ("file_missing", "not_a_file"));
    fs::write(&path, "1234").unwrap();
    assert_eq!(**read_file(&path, 4).unwrap(), *b"1234");
    fs::write(&path, "12345").unwrap();
    assert_eq!(code(&path), "file_too_large");
    #[cfg(target_os = "linux")]
    {
        let fifo = folder.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RUSR).unwrap();
        assert_eq!(code(&fifo), "not_a_file");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damage_to_a_bundle_never_drops_a_certificate_in_silence(at: prop::sample::Index, byte: u8, delete: bool) {
        let mut bundle = (ca("one", None).pem() + &ca("two", None).pem()).into_bytes();
        let at = at.index(bundle.len());
        match delete {
            true => drop(bundle.remove(at)),
            false => bundle[at] = byte,
        }
        if let Ok(read) = client_cas(&bundle, &here()) {
            prop_assert_eq!(read.len(), 2);
        }
    }
}
