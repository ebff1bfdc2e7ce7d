//! A port gets weaker only when its configuration says so.

mod cases;
mod hierarchy;
mod logged;
mod property;
mod settings;

use std::time::SystemTime;

use handclasp::config::{Config, ConfigBuilder, ListenerMode};
use handclasp::gateway::{Manifests, Options};
use handclasp::{Diagnostics, Engine, Port};
use handclasp_tests::manifest::{object, secret};
use handclasp_tests::mtls::NAME;
use handclasp_tests::pki::{Ca, DAY, Leaf, ca_params, client_params};
use handclasp_tests::serve::Site;
use rcgen::{KeyPair, SanType};

/// The files of the CAs `a`, `b` and `partner`, and a client for each reason to be refused.
struct World {
    site: Site,
    cas: [Ca; 2],
    server: Leaf,
    clients: Vec<(&'static str, Leaf)>,
}

impl World {
    fn new() -> Self {
        let (site, [a, b, partner]) = (Site::new(), ["a", "b", "partner"].map(Ca::new));
        let (mut old, mut impostor) = (client_params("deck"), client_params("deck"));
        old.not_after = old.not_before + 900 * DAY;
        impostor.subject_alt_names = vec![SanType::URI("spiffe://partner.test/x".try_into().unwrap())];
        let issue = |params| a.issue(params, &KeyPair::generate().unwrap());
        let (revoked, b_revoked, server) = (a.client("deck"), b.client("deck"), a.server(&[NAME]));
        site.write("a.crt", a.pem()).write("a.crl", a.crl(&[&revoked]));
        site.write("b.crt", b.pem()).write("b.crl", b.crl(&[&b_revoked]));
        site.write("partner.crt", partner.pem()).write("partner.crl", partner.crl(&[]));
        site.write_leaf("s.pem", &server);
        let clients = vec![
            ("deck", a.client("deck")),
            ("dec", a.client("dec")),
            ("old", issue(old)),
            ("impostor", issue(impostor)),
            ("revoked", revoked),
            ("b", b.client("deck")),
            ("b-revoked", b_revoked),
        ];
        Self { site, cas: [a, b], server, clients }
    }

    /// With two clients only: `sub`, whose CA is under the root `expired`, and `marked`, whose CA is under `a` and is
    /// distrusted in its file. Each CA is also a ConfigMap in `m`.
    fn with_intermediates() -> Self {
        let (mut this, mut params) = (Self::new(), ca_params("expired"));
        (params.not_before, params.not_after) = (params.not_before - 20 * DAY, params.not_before - 10 * DAY);
        let expired = Ca::make(params, None);
        let (sub, marked) = (expired.intermediate("sub"), this.cas[0].intermediate("marked"));
        for (name, pem) in [
            ("a", this.cas[0].pem()),
            ("expired", expired.pem()),
            ("sub", sub.pem()),
            ("marked", &marked.distrusted_pem()),
            ("unmarked", marked.pem()),
        ] {
            let data = format!("data: {}", serde_json::json!({"ca.crt": pem}));
            this.site.write(&format!("{name}.crt"), pem);
            this.site.write(&format!("m/{name}.yaml"), object("v1", "ConfigMap", name, &data));
        }
        this.site.write("m/cert.yaml", secret("cert", &this.server));
        this.clients = vec![("sub", sub.client("deck")), ("marked", marked.client("deck"))];
        this
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.site.path(name)).unwrap()
    }

    fn yaml(&self, text: &str) -> Result<Config, Diagnostics> {
        ConfigBuilder::from_yaml(text, self.site.path("c.yaml"))?.build()
    }

    /// The manifests in the folder `m`.
    fn manifests(&self) -> Result<Config, Diagnostics> {
        let mut manifests = Manifests::new();
        manifests.add_path(self.site.path("m"))?;
        manifests.translate(&Options::new())?.config.build()
    }

    /// Who gets in, by name. `nobody` has no certificate.
    fn admitted(&self, port: &Port) -> Vec<&'static str> {
        self.admitted_among(port, |_| true)
    }

    fn admitted_among(&self, port: &Port, is_tried: impl Fn(&str) -> bool) -> Vec<&'static str> {
        let is_open = port.listeners().iter().any(|listener| listener.mode() != ListenerMode::Close);
        let chains = self.clients.iter().map(|(name, leaf)| (*name, &leaf.chain[..]));
        (chains.chain([("nobody", &[][..])]))
            .filter(|(name, _)| is_open && is_tried(name))
            .filter(|(_, chain)| port.explain_client(chain, SystemTime::now()).is_ok())
            .map(|(name, _)| name)
            .collect()
    }

    /// The same for the first port, on one line.
    fn admits(&self, engine: &Engine) -> String {
        self.admitted(&engine.ports()[0]).join(" ")
    }
}

const LISTENERS: &str = "listeners: [{certificates: [{cert_file: s.pem}], backend: 'builtin:ok'}]";

/// One port. Each block is in flow style, or empty for none.
fn file(default: &str, own: &str) -> String {
    let key =
        |block: &str| if block.is_empty() { String::new() } else { format!("client_validation: {block}, ") };
    format!("{{{}ports: [{{listen: '127.0.0.1:8443', {}{LISTENERS}}}]}}", key(default), key(own))
}
