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

#[test]
fn identifiers_are_written_in_dotted_numbers() {
    let uuid = [&[0x69, 0x83][..], &[0xff; 17], &[0x7f]].concat();
    assert_eq!(oid_text(&uuid), format!("2.25.{}", u128::MAX));
    assert_eq!(oid_text(&[0x88, 0x37, 0]), "2.999.0");
    assert_eq!(oid_text(oid!("0.9.2342.19200300.100.1.25")), "0.9.2342.19200300.100.1.25");
    let endless = [&[0x2a][..], &[0xff; 19], &[0x7f]].concat();
    assert_eq!(oid_text(&endless), format!("0x2A{}7F", "FF".repeat(19)));
}

#[test]
fn an_element_has_a_definite_length_that_its_input_holds() {
    let content = |der: &'static [u8]| Element::only(der).map(|element| element.content);
    for padded in [&[4, 1, 7][..], &[4, 0x81, 1, 7], &[4, 0x84, 0, 0, 0, 1, 7], &[0x9f, 0x81, 0, 1, 7]] {
        assert_eq!(content(padded), Some(&[7][..]), "{padded:x?}");
    }
    let wrapping = &[4, 0x89, 1, 0, 0, 0, 0, 0, 0, 0, 1, 7];
    for bad in [&[4][..], &[4, 2, 7], &[4, 1, 7, 0], &[4, 0x82, 0], &[0x30, 0x80], &[0x9f, 0x81], wrapping] {
        assert_eq!(content(bad), None, "{bad:x?}");
    }
}

#[test]
fn dates_are_read_in_the_forms_that_cas_write() {
    let (utc, generalized) = (tag::UTC_TIME, tag::GENERALIZED_TIME);
    for (tag, written, meant) in [
        (utc, "491231235959Z", Some("2049-12-31T23:59:59Z")),
        (utc, "500101000000Z", Some("1970-01-01T00:00:00Z")),
        (utc, "0002291230Z", Some("2000-02-29T12:30:00Z")),
        (utc, "990101000000+0130", Some("1998-12-31T22:30:00Z")),
        (utc, "691231233000-0100", Some("1970-01-01T00:30:00Z")),
        (generalized, "99991231235959Z", Some("9999-12-31T23:59:59Z")),
        (generalized, "24000229000001.25Z", Some("2400-02-29T00:00:01Z")),
        (generalized, "00010101000000Z", Some("1970-01-01T00:00:00Z")),
        (generalized, "21000229000000Z", None),
        (generalized, "19000229000000Z", None),
        (generalized, "20240101000000", None),
        (generalized, "20240101000000+0100", None),
        (generalized, "240101000000Z0", None),
        (utc, "240101000060Z", None),
        (utc, "240001000000Z", None),
        (utc, "2401010000000Z", None),
        (utc, "24010100 000Z", None),
        (tag::OCTET_STRING, "240101000000Z", None),
    ] {
        let der = [&[tag, written.len() as u8], written.as_bytes()].concat();
        let read =
            Element::only(&der).unwrap().time().map(|time| humantime::format_rfc3339(time).to_string());
        assert_eq!(read.as_deref(), meant, "{written}");
    }
}
