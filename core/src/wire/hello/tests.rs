use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::Acceptor;

use super::*;

fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn code_bytes(codes: &[u16]) -> Vec<u8> {
    codes.iter().flat_map(|code| code.to_be_bytes()).collect()
}

fn message(suites: &[u16], extensions: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let extensions =
        extensions.iter().flat_map(|(kind, data)| [code_bytes(&[*kind]), with_length(2, data)].concat());
    let suites = with_length(2, &code_bytes(suites));
    let body = [&[3, 3][..], &[7; 32], &[0], &suites, &[1, 0], &with_length(2, &Vec::from_iter(extensions))]
        .concat();
    [vec![1], with_length(3, &body)].concat()
}

fn sni(name: &str) -> (u16, Vec<u8>) {
    (0, with_length(2, &[vec![0], with_length(2, name.as_bytes())].concat()))
}

fn records(message: &[u8], sizes: &[usize]) -> Vec<u8> {
    cut(message, sizes)
        .into_iter()
        .flat_map(|payload| [vec![22, 3, 1], with_length(2, payload)].concat())
        .collect()
}

fn cut<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let next = |size: &usize| bytes.split_off(..bytes.len().min(*size)).filter(|piece| !piece.is_empty());
    sizes.iter().cycle().map_while(next).collect()
}

fn read(wire: &[u8], segments: &[usize]) -> Result<HelloReader, HelloError> {
    let mut reader = HelloReader::default();
    for segment in cut(wire, segments) {
        if reader.push(segment)? {
            break;
        }
    }
    Ok(reader)
}

fn sni_of(extensions: &[(u16, Vec<u8>)]) -> Result<Option<String>, HelloError> {
    let reader = read(&records(&message(&[0x1301], extensions), &[16_384]), &[1500])?;
    Ok(reader.parse()?.sni()?.map(|name| name.to_string()))
}

#[test]
fn names_are_normalised_and_bad_ones_never_count_as_absent() {
    assert_eq!(sni_of(&[sni("A.Test.")]), Ok(Some("a.test".into())));
    assert_eq!(sni_of(&[sni("127.0.0.1")]), Ok(None));
    assert_eq!(sni_of(&[]), Ok(None));
    for name in ["[a.test]", "a.test:443", "", "a\0.test"] {
        assert_eq!(sni_of(&[sni(name)]), Err(HelloError::InvalidServerName), "{name}");
    }
    assert_eq!(sni_of(&[sni("a.test"), sni("b.test")]), Err(HelloError::Malformed));
    assert_eq!(sni_of(&[(0, vec![])]), Err(HelloError::Malformed));
}

#[test]
fn large_hellos_are_read_up_to_the_limits() {
    let padded = |size| message(&[0x1301], &[(21, vec![0; size]), sni("a.test")]);
    for size in [5_000, 17_000, 60_000, 65_400] {
        let reader = read(&records(&padded(size), &[16_384]), &[1460]).unwrap();
        assert_eq!(reader.parse().unwrap().sni().unwrap().unwrap().as_str(), "a.test");
    }
    assert_eq!(read(&records(&padded(65_500), &[16_384]), &[1460]).unwrap_err(), HelloError::TooLarge);
    assert_eq!(read(&records(&padded(30_000), &[1]), &[1460]).unwrap_err(), HelloError::TooLarge);
}

#[test]
fn other_protocols_are_named_however_they_are_cut() {
    for segment in [1, 3, 100] {
        assert_eq!(read(b"GET / HTTP/1.1\r\n", &[segment]).unwrap_err(), HelloError::PlainHttp);
        assert_eq!(read(b"SSH-2.0-x\r\n", &[segment]).unwrap_err(), HelloError::NotTls);
        assert_eq!(read(b"GEM /", &[segment]).unwrap_err(), HelloError::NotTls);
    }
}

/// The lists and the fingerprint are those published for Chrome 143.
#[test]
fn ja4_matches_a_published_fingerprint() {
    let suites = [
        0x0a0a, 0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x9c,
        0x9d, 0x2f, 0x35,
    ];
    let schemes = [0x0403, 0x0804, 0x0401, 0x0503, 0x0805, 0x0501, 0x0806, 0x0601];
    let mut extensions = vec![
        sni("a.test"),
        (0x10, with_length(2, b"\x02h2\x08http/1.1")),
        (0x0a, with_length(2, &code_bytes(&[0x11ec]))),
        (0x0d, with_length(2, &code_bytes(&schemes))),
        (0x2b, with_length(1, &code_bytes(&[0xfafa, 0x0304, 0x0303]))),
        (0x33, with_length(2, &[])),
    ];
    extensions.extend(
        [0x2d, 0xfe0d, 0x17, 0x44cd, 0x0b, 0xff01, 0x23, 0x12, 0x05, 0x1b, 0x3a3a].map(|k| (k, vec![])),
    );
    let reader = read(&records(&message(&suites, &extensions), &[16_384]), &[1500]).unwrap();
    assert_eq!(reader.parse().unwrap().ja4(), "t13d1516h2_8daaf6152771_d8a2da3f94cd");
}

fn rustls_hello(name: &str, alpn: Vec<Vec<u8>>, groups: &[usize]) -> Vec<u8> {
    let kx_groups = groups.iter().map(|index| aws_lc_rs::ALL_KX_GROUPS[*index]).collect();
    let provider = Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() });
    let builder =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    config.alpn_protocols = alpn;
    let mut wire = Vec::new();
    let mut client =
        rustls::ClientConnection::new(config.into(), name.to_owned().try_into().unwrap()).unwrap();
    client.write_tls(&mut wire).unwrap();
    wire
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn agrees_with_rustls_over_any_cuts(
        name in r"([a-zA-Z][a-z0-9_]{0,9}\.){1,4}[a-z]{2,5}|10\.0\.0\.1",
        alpn in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..12), 0..4),
        groups in prop::sample::subsequence(Vec::from_iter(0..6), 1..=6).prop_shuffle(),
        record_sizes in prop::collection::vec(prop_oneof![1..8usize, 1..3000usize], 1..5),
        segment_sizes in prop::collection::vec(prop_oneof![1..8usize, 1..3000usize], 1..5),
    ) {
        let uncut = rustls_hello(&name, alpn, &groups);
        let mut acceptor = Acceptor::default();
        acceptor.read_tls(&mut &uncut[..]).unwrap();
        let accepted = acceptor.accept().map_err(|(error, _)| error).unwrap().unwrap();
        let theirs = accepted.client_hello();

        let wire = records(&uncut[5..], &record_sizes);
        let reader = read(&wire, &segment_sizes).unwrap();
        let ours = reader.parse().unwrap();
        prop_assert_eq!(reader.wire(), wire);
        prop_assert_eq!(ours.sni().unwrap().map(|name| name.to_string()), theirs.server_name().map(String::from));
        prop_assert!(ours.alpn().eq(theirs.alpn().into_iter().flatten()));
        prop_assert!(ours.suites().eq(theirs.cipher_suites().iter().map(|suite| u16::from(*suite))));
        prop_assert!(ours.schemes().eq(theirs.signature_schemes().iter().map(|scheme| u16::from(*scheme))));
        prop_assert!(ours.groups().eq(theirs.named_groups().unwrap().iter().map(|group| u16::from(*group))));
        prop_assert_eq!(ours.shares().next(), ours.groups().next());
    }
}
