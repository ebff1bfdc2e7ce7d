//! What QUIC cannot serve is refused at load.

use std::error::Error;

use handclasp::config::{CertificateConfig, ListenerConfig, ListenerMode, PortConfig, ProxyProtocol};
use handclasp::quic::Acceptor;
use handclasp::{Diagnostics, Engine, KeyPair, Profile, SignatureScheme, Signer, SignerPool, Version};
use handclasp_tests::config;
use handclasp_tests::mtls::NAME;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::tenant::{Tenant, front};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;

use super::{PORT, Rig, stranger};

struct Elsewhere(Leaf);

impl Signer for Elsewhere {
    fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(any_supported_type(&self.0.key())?
            .choose_scheme(&[scheme.code().into()])
            .unwrap()
            .sign(message)?)
    }
}

/// A port that QUIC can serve, and others that it cannot, each with a word of the reason and with what a client then gets.
fn ports() -> (PortConfig, Vec<(PortConfig, &'static str, &'static str)>) {
    let leaf = Ca::new("ca").server(&[NAME]);
    let good = PortConfig::named(PORT).certificate(leaf.certificate());
    let (chain, pool) = (leaf.chain_pem.clone(), SignerPool::new(1).unwrap());
    let signer =
        CertificateConfig::key_pair(KeyPair::from_signer(chain.as_bytes(), Elsewhere(leaf), &pool).unwrap());
    let passing = ListenerConfig::new().hostname(NAME.parse().unwrap()).mode(ListenerMode::Passthrough);
    let balancers = ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap();
    let unfit = vec![
        (PortConfig::named(PORT).certificate(signer), "Signer", "signer_failed"),
        (
            good.clone().profile(Profile::intermediate().with_max_version(Version::Tls12)),
            "TLS 1.3",
            "no_common_version",
        ),
        (good.clone().listener(passing), "passthrough", "wrong_mode"),
        (good.clone().accept_proxy_protocol(balancers), "PROXY", "untrusted_proxy"),
    ];
    (good, unfit)
}

fn says(found: &Diagnostics, word: &str) -> bool {
    found.iter().any(|each| {
        each.code() == "unfit_for_quic" && each.port() == Some(PORT) && each.message().contains(word)
    })
}

#[test]
fn an_unfit_port_gets_no_acceptor() {
    let (good, unfit) = ports();
    for (port, word, _) in unfit {
        assert!(says(&Acceptor::new(&handclasp_tests::port(port), ["h3"]).unwrap_err(), word), "{word}");
    }
    let port = handclasp_tests::port(good);
    assert!([&[][..], &[""]].iter().all(|alpn| Acceptor::new(&port, *alpn).is_err()));
}

#[tokio::test]
async fn a_reload_that_makes_it_unfit_is_refused_or_else_reported_and_lets_no_one_in() {
    let (good, unfit) = ports();
    for (port, word, why) in unfit {
        let mut rig = Rig::new(config([good.clone()]));
        assert!(says(&rig.engine.try_reload(config([port.clone()])).unwrap_err(), word), "{word}");
        assert_eq!(rig.says(&stranger(), NAME).await, "none");
        assert!(says(&rig.engine.reload(config([port])), word), "{word}");
        assert_eq!(rig.says(&stranger(), NAME).await, format!("refused {why}"));
    }
}

#[test]
fn once_its_acceptor_has_gone_a_port_may_have_anything() {
    let (good, mut unfit) = ports();
    let engine = Engine::new(config([good])).unwrap();
    drop(Acceptor::new(&engine.ports()[0], ["h3"]).unwrap());
    assert!(engine.try_reload(config([unfit.remove(0).0])).is_ok());
}

#[test]
fn an_unfit_tenant_is_named_at_load_and_only_behind_a_quic_port() {
    let passing = ListenerConfig::new()
        .hostname(Tenant::new("a").host.parse().unwrap())
        .mode(ListenerMode::Passthrough);
    let tenant = PortConfig::named("a").via(PORT).listener(passing);
    let is_named = |found: &Diagnostics| {
        found.iter().any(|each| each.code() == "unfit_for_quic" && each.port() == Some("a"))
    };
    let engine = Engine::new(config([front(PORT), tenant.clone()])).unwrap();
    let port = engine.port(PORT).unwrap();
    assert!(!is_named(&engine.diagnostics()) && is_named(&Acceptor::new(&port, ["h3"]).unwrap_err()));

    assert!(engine.remove_port("a"));
    let _acceptor = Acceptor::new(&port, ["h3"]).unwrap();
    assert!(is_named(&engine.try_reload(config([front(PORT), tenant.clone()])).unwrap_err()));
    assert!(is_named(&engine.put_port(tenant)) && is_named(&engine.diagnostics()));
}
