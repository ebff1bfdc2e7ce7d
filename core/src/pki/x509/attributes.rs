//! The names of the attributes in a distinguished name, spelt as OpenSSL prints them.

use super::oid::{from_text, oid};

pub(super) const COMMON_NAME: &[u8] = oid!("2.5.4.3");
pub(super) const EMAIL_ADDRESS: &[u8] = oid!("1.2.840.113549.1.9.1");

/// The name that we write for an encoded identifier.
pub(super) fn name(identifier: &[u8]) -> Option<&'static str> {
    let (last, arc) = identifier.split_last()?;
    let (_, names) = WRITTEN.iter().find(|(known, _)| *known == arc)?;
    names.iter().find(|(number, _)| number == last).map(|(_, name)| *name)
}

/// The encoded identifier for a name in any case, or for dotted numbers.
pub(super) fn identifier(name: &str) -> Option<Vec<u8>> {
    let named = WRITTEN.iter().chain(ALSO_READ).find_map(|(arc, names)| {
        let (last, _) = names.iter().find(|(_, known)| known.eq_ignore_ascii_case(name))?;
        Some([*arc, &[*last]].concat())
    });
    named.or_else(|| from_text(name))
}

/// An arc, and the names of the numbers below it.
type Family = (&'static [u8], &'static [(u8, &'static str)]);

/// It cannot grow: programs compare the subjects that we give them as text.
#[rustfmt::skip]
const WRITTEN: &[Family] = &[
    (X500, &[
        (3, "CN"), (4, "SN"), (5, "serialNumber"), (6, "C"), (7, "L"), (8, "ST"), (9, "STREET"), (10, "O"),
        (11, "OU"), (12, "title"), (13, "description"), (15, "businessCategory"), (17, "postalCode"),
        (42, "GN"), (46, "dnQualifier"), (97, "organizationIdentifier"),
    ]),
    (PILOT, &[
        (1, "UID"), (25, "DC"),
    ]),
    (PKCS9, &[
        (1, "emailAddress"),
    ]),
];

#[rustfmt::skip]
const ALSO_READ: &[Family] = &[
    (X500, &[
        (16, "postalAddress"), (18, "postOfficeBox"), (19, "physicalDeliveryOfficeName"),
        (20, "telephoneNumber"), (21, "telexNumber"), (23, "facsimileTelephoneNumber"), (24, "x121Address"),
        (25, "internationaliSDNNumber"), (26, "registeredAddress"), (27, "destinationIndicator"),
        (41, "name"), (43, "initials"), (44, "generationQualifier"), (45, "x500UniqueIdentifier"),
        (51, "houseIdentifier"), (54, "dmdName"), (65, "pseudonym"), (72, "role"), (98, "c3"), (99, "n3"),
        (100, "dnsName"),
    ]),
    (PILOT, &[
        (3, "mail"), (4, "info"), (6, "roomNumber"), (8, "userClass"), (9, "host"),
        (20, "homeTelephoneNumber"), (37, "associatedDomain"), (40, "personalTitle"),
        (41, "mobileTelephoneNumber"), (43, "friendlyCountryName"), (45, "organizationalStatus"),
        (48, "buildingName"),
    ]),
    (PKCS9, &[
        (2, "unstructuredName"), (8, "unstructuredAddress"), (20, "friendlyName"),
    ]),
    (JURISDICTION, &[
        (1, "jurisdictionL"), (2, "jurisdictionST"), (3, "jurisdictionC"),
    ]),
    (PERSONAL, &[
        (1, "id-pda-dateOfBirth"), (2, "id-pda-placeOfBirth"), (3, "id-pda-gender"),
        (4, "id-pda-countryOfCitizenship"), (5, "id-pda-countryOfResidence"),
    ]),
    (RUSSIAN, &[
        (1, "OGRN"), (3, "SNILS"), (5, "OGRNIP"),
    ]),
    (RUSSIAN_TAX, &[
        (1, "INN"),
    ]),
];

const X500: &[u8] = oid!("2.5.4");
const PILOT: &[u8] = oid!("0.9.2342.19200300.100.1");
const PKCS9: &[u8] = oid!("1.2.840.113549.1.9");
const JURISDICTION: &[u8] = oid!("1.3.6.1.4.1.311.60.2.1");
const PERSONAL: &[u8] = oid!("1.3.6.1.5.5.7.9");
const RUSSIAN: &[u8] = oid!("1.2.643.100");
const RUSSIAN_TAX: &[u8] = oid!("1.2.643.3.131.1");
