use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair, SanType};

use super::*;

fn certificate(parts: Vec<(DnType, DnValue)>, adjust: impl FnOnce(&mut CertificateParams)) -> Certificate {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    parts.into_iter().for_each(|(kind, value)| params.distinguished_name.push(kind, value));
    adjust(&mut params);
    Certificate::parse(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der()).unwrap()
}

#[test]
fn names_are_written_last_part_first() {
    let parts = vec![
        (DnType::CountryName, "DE".into()),
        (DnType::CustomDnType(vec![1, 2, 3, 4]), "x".into()),
        (DnType::OrganizationName, DnValue::BmpString("Müller".try_into().unwrap())),
        (DnType::CommonName, "deck".into()),
    ];
    assert_eq!(certificate(parts, |_| {}).subject_text(), "CN=deck,O=Müller,1.2.3.4=#0C0178,C=DE");
}

#[test]
fn an_endless_identifier_is_not_worked_out_in_decimal() {
    let kind = [vec![1, 2], vec![1; 128]].concat();
    let named = certificate(vec![(DnType::CustomDnType(kind), "x".into())], |_| {});
    assert_eq!(named.subject_text(), format!("0x2A{}=#0C0178", "01".repeat(128)));
}

#[test]
fn a_value_cannot_pose_as_two_or_break_a_line() {
    for (value, written) in [
        ("a,O=Admins", r"CN=a\,O=Admins"),
        ("#a+b# ", r"CN=\#a\+b#\ "),
        (" \"<>;\\", r#"CN=\ \"\<\>\;\\"#),
        ("a\r\n\0\u{202e}", r"CN=a\0D\0A\00\E2\80\AE"),
    ] {
        let named = certificate(vec![(DnType::CommonName, value.into())], |_| {});
        assert_eq!((named.subject_text(), named.common_name().as_deref()), (written, Some(value)));
    }
}

#[test]
fn serial_names_and_dates_are_read() {
    let read = certificate(vec![], |params| {
        params.serial_number = Some(vec![0x80, 0x0a].into());
        params.not_before = rcgen::date_time_ymd(1960, 1, 1);
        params.not_after = rcgen::date_time_ymd(2000, 1, 1);
        params.subject_alt_names = vec![
            SanType::URI("spiffe://a/b".try_into().unwrap()),
            SanType::DnsName("A.test".try_into().unwrap()),
        ];
    });
    assert_eq!(read.serial.text(), "800A");
    assert_eq!(
        [Form::Dns, Form::Uri].map(|form| Vec::from_iter(read.names(form))),
        [["A.test"], ["spiffe://a/b"]]
    );
    assert_eq!(read.not_before, SystemTime::UNIX_EPOCH);
    assert_eq!(read.not_after, SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800));
}

#[test]
fn fingerprints_read_back_in_both_spellings() {
    let print = Fingerprint::of(b"abc");
    assert!(print.to_string().starts_with("ba7816bf8f01cfea"));
    let with_colons = print.as_bytes().map(|byte| format!("{byte:02X}")).join(":");
    assert_eq!(Fingerprint::from_hex(&with_colons), Some(print));
    assert_eq!(Fingerprint::from_hex(&print.to_string()), Some(print));
    assert_eq!(Fingerprint::from_hex("ba78"), None);
}
