//! A folder of key pairs, and a client that visits them in memory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::{Connection, Engine};
use handclasp_bench::in_memory;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::Resumption;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

pub(crate) struct Tenants<'a> {
    issuer: &'a Issuer,
    folder: TempDir,
    layout: Layout,
    pub(crate) count: u32,
    /// The mean size of a certificate and its key.
    pub(crate) der_each: u64,
}

impl<'a> Tenants<'a> {
    pub(crate) fn new(issuer: &'a Issuer, count: u32, layout: Layout) -> Result<Self> {
        let tenants = Self { issuer, folder: TempDir::new()?, layout, count, der_each: 0 };
        let der = (0..count).map(|tenant| tenants.write(tenant)).sum::<Result<u64>>()?;
        Ok(Self { der_each: der / u64::from(count), ..tenants })
    }

    pub(crate) fn config(&self) -> Result<Config> {
        let port = PortConfig::named("scale").certificate(CertificateConfig::folder(self.folder.path()));
        Ok(Config::builder().port(port).build()?)
    }

    pub(crate) fn replace(&self, turn: u32) -> Result<()> {
        self.write(self.pick(turn)).map(drop)
    }

    /// A full handshake, and the CPU of the server's side.
    pub(crate) fn connect(&self, engine: &Engine, turn: u32) -> Result<(Connection, Duration)> {
        in_memory::handshake(&engine.ports()[0], &self.issuer.client, &hostname(self.pick(turn)))
    }

    /// Strides through the folder, so that no turn finds its tenant in the processor's cache.
    fn pick(&self, turn: u32) -> u32 {
        (u64::from(turn) * 104_729 % u64::from(self.count)) as u32
    }

    fn write(&self, tenant: u32) -> Result<u64> {
        let name = hostname(tenant);
        let mut params = CertificateParams::new([name.clone()])?;
        params.distinguished_name.push(DnType::CommonName, &name);
        let key = p256()?;
        let certificate = params.signed_by(&key, &self.issuer.ca)?;
        let (chain, secret) = (certificate.pem(), key.serialize_pem());
        let files = match self.layout {
            Layout::Together => vec![(".pem", chain + &secret)],
            Layout::Apart => vec![(".crt", chain), (".key", secret)],
            Layout::Subfolders => {
                fs::create_dir_all(self.folder.path().join(&name))?;
                vec![("/tls.crt", chain), ("/tls.key", secret)]
            }
        };
        for (ending, content) in files {
            fs::write(self.folder.path().join(format!("{name}{ending}")), content)?;
        }
        Ok((certificate.der().len() + key.serialized_der().len()) as u64)
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Layout {
    /// X.pem
    Together,
    /// X.crt and X.key
    #[default]
    Apart,
    /// X/tls.crt and X/tls.key
    Subfolders,
}

/// The CA of every tenant, and a client that trusts it and never resumes.
pub(crate) struct Issuer {
    ca: CertifiedIssuer<'static, KeyPair>,
    client: Arc<ClientConfig>,
}

impl Issuer {
    pub(crate) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, p256()?)?;
        let mut roots = RootCertStore::empty();
        roots.add(ca.der().clone())?;
        let mut client = in_memory::client(roots)?.with_no_client_auth();
        client.resumption = Resumption::disabled();
        Ok(Self { ca, client: client.into() })
    }
}

fn p256() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn hostname(tenant: u32) -> String {
    format!("tenant-{tenant:07}.example.test")
}
