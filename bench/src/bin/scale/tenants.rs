//! A folder of key pairs, and a client that visits them in memory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::{Connection, Engine, Moment, Step};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::Resumption;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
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
        let mut client =
            ClientConnection::new(self.issuer.client.clone(), hostname(self.pick(turn)).try_into()?)?;
        let mut handshake = engine.ports()[0].handshake(None, Moment::now());
        let mut used = Duration::ZERO;
        loop {
            let (mut up, mut down) = (Vec::new(), Vec::new());
            while client.wants_write() {
                client.write_tls(&mut up)?;
            }
            if up.is_empty() {
                bail!("the handshake stalled");
            }
            let started = crate::cpu::of_thread();
            let step = match handshake.receive(&mut up, Moment::now(), &mut down)? {
                Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), &mut down)?),
                step => step,
            };
            used += crate::cpu::of_thread() - started;
            handshake = match step {
                Step::Pending(handshake) => handshake,
                Step::Done(connection) => return Ok((connection, used)),
                Step::Hello(_) => bail!("the handshake paused twice"),
            };
            let mut down = &down[..];
            while !down.is_empty() {
                client.read_tls(&mut down)?;
                client.process_new_packets()?;
            }
        }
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
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.kx_groups = vec![rustls::crypto::aws_lc_rs::kx_group::X25519MLKEM768];
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let mut client = builder.with_root_certificates(roots).with_no_client_auth();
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
