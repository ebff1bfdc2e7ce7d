//! A configuration with one part grown, in the words of each server.

use std::fs;
use std::path::Path;

use anyhow::Result;
use handclasp_cli::pki::{Authority, KeyType};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa,
    KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, date_time_ymd,
};

pub(crate) struct Kind {
    pub(crate) title: &'static str,
    pub(crate) size: usize,
    /// Whether nginx and HAProxy have such a thing, and can check it without binding.
    pub(crate) has_peers: bool,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Cas,
    Namesakes,
    CrlEntries,
    Backends,
    Listeners,
    Ports,
    AllowedOnEachPort,
}

pub(crate) static KINDS: &[Kind] = &[
    Kind { title: "Client CAs", size: 5_000, has_peers: true, part: Part::Cas },
    Kind {
        title: "Roots of one name, each with an intermediate",
        size: 1_000,
        has_peers: true,
        part: Part::Namesakes,
    },
    Kind { title: "Entries in a CRL", size: 1_000_000, has_peers: true, part: Part::CrlEntries },
    Kind { title: "Backends", size: 20_000, has_peers: true, part: Part::Backends },
    Kind { title: "Listeners", size: 10_000, has_peers: true, part: Part::Listeners },
    Kind { title: "Ports", size: 10_000, has_peers: false, part: Part::Ports },
    Kind {
        title: "Ports, and 100 times as many `allow` entries",
        size: 1_000,
        has_peers: false,
        part: Part::AllowedOnEachPort,
    },
];

type Ca = CertifiedIssuer<'static, KeyPair>;

pub(crate) struct Site<'a> {
    dir: &'a Path,
    ca: Ca,
    revoked: usize,
}

impl<'a> Site<'a> {
    pub(crate) fn write(dir: &'a Path, kind: &Kind, size: usize) -> Result<Self> {
        let count = |part| if kind.part == part { size } else { 1 };
        let server = Authority::new()?.server(&["*.a.test".to_owned()], KeyType::P256)?;
        fs::write(dir.join("server.pem"), server.cert_pem + &server.key_pem)?;
        let mut site = Self { dir, ca: ca("clients", None)?, revoked: count(Part::CrlEntries) - 1 };
        site.revoke_another()?;
        let mut cas = site.ca.pem();
        for number in 1..count(Part::Cas) {
            cas += &ca(&format!("ca {number}"), None)?.pem();
        }
        for number in 1..count(Part::Namesakes) {
            let root = ca("cluster.local", None)?;
            cas += &(root.pem() + &ca(&format!("intermediate {number}"), Some(&root))?.pem());
        }
        fs::write(dir.join("cas.crt"), cas)?;

        let (backends, listeners) = (count(Part::Backends), count(Part::Listeners));
        let address = |number: usize| format!("127.0.0.2:{}", 1024 + number);
        let allowed =
            lines(100 * count(Part::AllowedOnEachPort), |number| format!("      - c{number}.a.test"));
        let backend_lines = lines(backends, |number| format!("          - {}", address(number)));
        let listener_lines = lines(listeners, |number| {
            format!(
                "      - hostname: l{number}.a.test\n        certificates: [{{cert_file: server.pem}}]\n        backends:\n{backend_lines}"
            )
        });
        let ports = lines(count(Part::Ports).max(count(Part::AllowedOnEachPort)), |number| {
            format!("  - listen: 127.0.0.1:{}\n    listeners:\n{listener_lines}", 40_000 + number)
        });
        let validation = "ca_files: [cas.crt]\n  crl_files: [ca.crl]\n  missing_crl: admit";
        let yaml = format!(
            "client_validation:\n  mode: require\n  {validation}\n  allow:\n    dns_names:\n{allowed}\nports:\n{ports}\n"
        );
        fs::write(dir.join("handclasp.yaml"), yaml)?;

        // `nginx -t` binds, so it gets a socket in the folder.
        let servers = lines(listeners, |number| {
            format!(
                "server {{ listen unix:nginx.sock ssl; server_name l{number}.a.test; location / {{ proxy_pass http://all; }} }}"
            )
        });
        let nginx = format!(
            "user daemon; pid nginx.pid; events {{}} http {{ access_log off; server_names_hash_max_size 65536;
client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
ssl_certificate server.pem; ssl_certificate_key server.pem;
ssl_verify_client on; ssl_client_certificate cas.crt; ssl_crl ca.crl;
upstream all {{ {} }}\n{servers} }}\n",
            lines(backends, |number| format!("server {};", address(number)))
        );
        fs::write(dir.join("nginx.conf"), nginx)?;

        fs::write(
            dir.join("names"),
            lines(listeners, |number| format!("server.pem l{number}.a.test")) + "\n",
        )?;
        let haproxy = format!(
            "listen all\n timeout connect 1s\n timeout client 1s\n timeout server 1s
 bind 127.0.0.1:40000 ssl crt-list names verify required ca-file cas.crt crl-file ca.crl\n{}\n",
            lines(backends, |number| format!(" server b{number} {}", address(number)))
        );
        fs::write(dir.join("haproxy.cfg"), haproxy)?;
        Ok(site)
    }

    /// Replaces the CRL with the next, which has one more entry.
    pub(crate) fn revoke_another(&mut self) -> Result<()> {
        self.revoked += 1;
        let entry = |number: usize| RevokedCertParams {
            // Scattered, as real ones are.
            serial_number: (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let crl = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: (self.revoked as u64).into(),
            issuing_distribution_point: None,
            revoked_certs: (0..self.revoked).map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        fs::write(self.dir.join("next.crl"), crl.signed_by(&self.ca)?.pem()?)?;
        Ok(fs::rename(self.dir.join("next.crl"), self.dir.join("ca.crl"))?)
    }
}

fn ca(name: &str, parent: Option<&Ca>) -> Result<Ca> {
    let (mut params, key) =
        (CertificateParams::default(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.use_authority_key_identifier_extension = true;
    Ok(match parent {
        Some(parent) => CertifiedIssuer::signed_by(params, key, parent)?,
        None => CertifiedIssuer::self_signed(params, key)?,
    })
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(line)).join("\n")
}
