//! Cut a configuration or a manifest at any byte, or drop any key or file: no one new gets in.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;

use handclasp::Severity;
use handclasp_tests::manifest::config_map;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

#[test]
fn no_part_of_a_configuration_admits_whom_the_whole_refuses() {
    let world = World::new();
    check(12, configuration(), |text, tally| {
        let trial = Trial::new(&world, world.yaml(&text).unwrap(), tally);
        trial.damage(&text, |text| world.yaml(text))
    });
}

#[test]
fn no_part_of_the_manifests_admits_whom_the_whole_refuses() {
    let world = World::new();
    let others = [
        ("m/a.yaml", config_map("a", &world.cas[0])),
        ("m/b.yaml", config_map("ab", &world.cas[1])),
        ("m/cert.yaml", secret("cert", &world.server)),
    ];
    others.iter().for_each(|(name, text)| _ = world.site.write(name, text));
    let with_gateway = |text: &str| {
        world.site.write("m/edge.yaml", text);
        world.manifests()
    };
    check(3, gateway(subsequence(&["a", "ab"][..], 0..=2)), |text, tally| {
        let trial = Trial::new(&world, with_gateway(&text).unwrap(), tally);
        trial.damage(&text, with_gateway)?;
        let mut names = others.iter().map(|(name, _)| *name).chain(["m/edge.yaml"]);
        names.try_for_each(|name| trial.lose(name, || world.manifests()))
    });
}

#[test]
fn no_missing_file_frees_an_intermediate() {
    let world = World::with_intermediates();
    let places = prop::collection::vec(any::<bool>(), 4);
    let texts = (hierarchy(), places).prop_map(|(cas, places)| {
        let mut lists = BTreeMap::<_, String>::new();
        for (ca, is_apart) in cas.into_iter().zip(places) {
            let key = match ca {
                "marked" if is_apart => "intermediate_files:",
                "expired" if is_apart => "anchor_files:",
                _ => "ca_files:",
            };
            *lists.entry(key).or_default() += &format!("- {ca}.crt\n");
        }
        let block = String::from_iter(lists.iter().map(|(key, list)| under(key, list)));
        format!("ports: [{{listen: '127.0.0.1:8443', {LISTENERS}}}]\n{}", under("client_validation:", &block))
    });
    check(5, texts, |text, tally| {
        let trial = Trial::new(&world, world.yaml(&text).unwrap(), tally);
        trial.damage(&text, |text| world.yaml(text))?;
        ["expired.crt", "marked.crt"].into_iter().try_for_each(|name| trial.lose(name, || world.yaml(&text)))
    });
}

#[test]
fn no_missing_config_map_frees_an_intermediate() {
    let world = World::with_intermediates();
    let with_gateway = |text: &str| {
        world.site.write("m/edge.yaml", text);
        world.manifests()
    };
    check(2, gateway(hierarchy()), |text, tally| {
        let trial = Trial::new(&world, with_gateway(&text).unwrap(), tally);
        trial.damage(&text, with_gateway)?;
        let mut names = ["a", "expired", "sub", "marked"].into_iter();
        names.try_for_each(|name| trial.lose(&format!("m/{name}.yaml"), || world.manifests()))
    });
}

fn check(
    cases: u32,
    texts: impl Strategy<Value = String>,
    test: impl Fn(String, &Tally) -> Result<(), TestCaseError>,
) {
    let settings = ProptestConfig {
        rng_seed: RngSeed::Fixed(7_741),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::with_cases(cases)
    };
    let tally = Tally::default();
    TestRunner::new(settings).run(&texts, |text| test(text, &tally)).unwrap_or_else(|why| panic!("{why}"));
    assert!(tally.applied.get().min(tally.refused.get()) >= 20, "the damage is too tame: {tally:?}");
}

/// What the engine did with the damaged texts that were valid by themselves.
#[derive(Debug, Default)]
struct Tally {
    applied: Cell<u32>,
    refused: Cell<u32>,
}

/// An engine, and whom each of its addresses admitted under the whole text.
struct Trial<'a> {
    world: &'a World,
    engine: Engine,
    whole: Config,
    errors: BTreeSet<String>,
    admitted: BTreeMap<SocketAddr, Vec<&'static str>>,
    tally: &'a Tally,
}

impl<'a> Trial<'a> {
    fn new(world: &'a World, whole: Config, tally: &'a Tally) -> Self {
        let engine = Engine::new_despite_errors(whole.clone());
        let errors = errors(&engine.diagnostics());
        // Only a mark of distrust may keep the whole from starting.
        assert!(errors.is_empty() || errors.contains("distrusted_certificate"), "{}", engine.diagnostics());
        let admitted =
            engine.ports().iter().map(|port| (port.addresses()[0], world.admitted(port))).collect();
        Self { world, engine, whole, errors, admitted, tally }
    }

    fn damage(
        &self,
        text: &str,
        load: impl Fn(&str) -> Result<Config, Diagnostics>,
    ) -> Result<(), TestCaseError> {
        // What is not valid by itself never reaches the engine.
        let valid = |text: String| Some((load(&text).ok()?, text));
        let cuts = Vec::from_iter((0..text.len()).filter_map(|length| valid(text[..length].into())));
        let lacking = Vec::from_iter(without_each_key(text).into_iter().filter_map(valid));
        for (config, damaged) in cuts.iter().chain(&lacking) {
            self.reload(config.clone(), damaged)?;
            self.restore()?;
        }
        // A slow writer: each part meets what the last one left.
        for (config, damaged) in cuts {
            self.reload(config, &damaged)?;
        }
        load(text).unwrap();
        self.restore()
    }

    /// Deletes a file, then empties it, and puts it back.
    fn lose(&self, name: &str, load: impl Fn() -> Result<Config, Diagnostics>) -> Result<(), TestCaseError> {
        let (site, content) = (&self.world.site, self.world.read(name));
        let reload = || load().into_iter().try_for_each(|config| self.reload(config, name));
        fs::remove_file(site.path(name)).unwrap();
        let outcome = reload().and_then(|()| {
            site.write(name, "");
            reload()
        });
        site.write(name, content);
        outcome.and_then(|()| self.restore())
    }

    fn reload(&self, config: Config, what: &str) -> Result<(), TestCaseError> {
        let (Tally { applied, refused }, found) = (self.tally, self.engine.reload(config));
        let count = if is_refusal(&found) { refused } else { applied };
        count.set(count.get() + 1);
        for port in self.engine.ports() {
            let before = self.admitted.get(&port.addresses()[0]).map_or(&[][..], Vec::as_slice);
            let new = self.world.admitted_among(&port, |who| !before.contains(&who));
            prop_assert!(new.is_empty(), "{new:?} got in on {port:?} after\n{what}");
        }
        Ok(())
    }

    /// No damage may keep the whole text out.
    fn restore(&self) -> Result<(), TestCaseError> {
        let found = self.engine.reload(self.whole.clone());
        prop_assert!(errors(&found) == self.errors, "{found}");
        Ok(())
    }
}

fn errors(found: &Diagnostics) -> BTreeSet<String> {
    found.iter().filter(|each| each.severity() == Severity::Error).map(|each| each.code().into()).collect()
}

fn is_refusal(found: &Diagnostics) -> bool {
    found.iter().any(|each| ["weakened_by_omission", "cut_short"].contains(&each.code()))
}

/// The text without one line and those indented below it, for each line. That is a key, or an item with its keys.
fn without_each_key(text: &str) -> Vec<String> {
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let depth = |line: &str| line.len() - line.trim_start().len();
    let without = |at: usize| {
        let below = lines[at + 1..].iter().take_while(|line| depth(line) > depth(lines[at])).count();
        lines[..at].concat() + &lines[at + 1 + below..].concat()
    };
    // A list that lacks one of its values is no omission: it says which are meant.
    (0..lines.len()).filter(|at| !lines[*at].trim_start().starts_with("- ")).map(without).collect()
}

fn configuration() -> impl Strategy<Value = String> {
    let port = |number: u16| {
        let name = prop::option::of(Just(format!("name: p{number}\n")));
        let own = prop_oneof![3 => validation().prop_map(Some), 1 => Just(None)];
        let keys = (name, own).prop_map(move |(name, own)| {
            let fixed = [format!("listen: 127.0.0.1:{number}\n"), format!("{LISTENERS}\n")];
            Vec::from_iter(fixed.into_iter().chain(name).chain(own))
        });
        keys.prop_shuffle().prop_map(|keys| under("-", &keys.concat()))
    };
    let keys = (port(8443), port(9443), prop::option::weighted(0.7, validation()))
        .prop_map(|(a, b, default)| Vec::from_iter(default.into_iter().chain([under("ports:", &(a + &b))])));
    keys.prop_shuffle().prop_map(|keys| keys.concat())
}

fn validation() -> impl Strategy<Value = String> {
    let cas = select(&["ca_files: a.crt\n", "ca_files:\n  - a.crt\n  - b.crt\n"][..]);
    let one_of = |choices: &'static [&'static str]| prop::option::weighted(0.6, select(choices));
    let optional = [
        one_of(&["mode: require\n", "mode: optional\n"]),
        one_of(&["crl_files:\n  - a.crl\n  - partner.crl\n  - b.crl\n", "crl_files: []\n"]),
        one_of(&["allow:\n  subjects:\n    - CN=deck\n", "allow:\n  subjects: CN=hook\n", "allow: any\n"]),
        one_of(&["max_lifetime: 100d\n", "max_lifetime: 1000d\n", "max_lifetime: none\n"]),
        one_of(&["spiffe:\n  partner.test: partner.crt\n"]),
        one_of(&["missing_crl: admit\n", "missing_crl: refuse\n"]),
    ];
    let keys = (cas, optional).prop_map(|(cas, optional)| {
        let mut keys = Vec::from_iter(optional.into_iter().flatten().chain([cas]));
        // With no CRL, the port could not start.
        if !keys.iter().any(|key| key.contains("a.crl")) {
            keys.retain(|key| *key != "missing_crl: refuse\n");
        }
        keys
    });
    let block = prop_oneof![8 => keys.prop_shuffle().prop_map(|keys| keys.concat()), 1 => Just("mode: none\n".into())];
    block.prop_map(|block| under("client_validation:", &block))
}

/// CAs of [`World::with_intermediates`] that admit neither of its clients.
fn hierarchy() -> impl Strategy<Value = Vec<&'static str>> + Clone {
    select(vec![vec!["expired", "sub"], vec!["a", "marked"], vec!["a", "marked", "expired", "sub"]])
        .prop_shuffle()
}

fn gateway(cas: impl Strategy<Value = Vec<&'static str>> + Clone) -> impl Strategy<Value = String> {
    let policy = |key: &'static str| {
        cas.clone().prop_map(move |cas| {
            let each = cas.iter().map(|ca| under("-", &format!("group: ''\nkind: ConfigMap\nname: {ca}\n")));
            match &*String::from_iter(each) {
                "" => format!("{key} {{}}\n"),
                list => under(key, &under("validation:", &under("caCertificateRefs:", list))),
            }
        })
    };
    let listener = |port: u16| {
        let tls = "tls:\n  certificateRefs:\n    - name: cert\n";
        under("-", &format!("name: l{port}\nprotocol: HTTPS\n{tls}port: {port}\n"))
    };
    let frontend = (policy("default:"), policy("tls:")).prop_map(|(default, own)| {
        vec![default, under("perPort:", &under("-", &format!("port: 8443\n{own}")))]
    });
    let spec = frontend.prop_shuffle().prop_map(move |keys| {
        vec![
            under("tls:", &under("frontend:", &keys.concat())),
            under("listeners:", &(listener(443) + &listener(8443))),
        ]
    });
    let head = "apiVersion: gateway.networking.k8s.io/v1\nkind: Gateway\nmetadata:\n  name: edge\n";
    spec.prop_shuffle().prop_map(move |keys| format!("{head}{}", under("spec:", &keys.concat())))
}

fn under(head: &str, block: &str) -> String {
    block.lines().fold(format!("{head}\n"), |text, line| text + "  " + line + "\n")
}
