//! `explain --client-cert-file`, and what `check` and `serve` say of the same files.

use handclasp_tests::client::Client;
use handclasp_tests::serve::{Site, inspect};
use serde_json::{Value, json};

use super::*;

#[test]
fn explain_gives_the_verdict_of_a_handshake_with_its_path_and_the_step_that_failed() {
    let (site, root, spire) = (Site::new(), root(), Draft::ca("CN=spire").self_signed());
    let middle = Draft::ca("CN=middle").constrained(&generals("upn:@a.test"), &[]).by(&root);
    let holder = |names| deck().names(&generals(names)).by(&middle).sent_with(&[]);
    let yaml = "client_validation:
  anchor_files: [root.crt]
  intermediate_files: [middle.crt]
  spiffe: {a.test: spire.crt}
  allow: {upns: ['*@a.test'], emails: [x@a.test], ip_addresses: [10.0.0.1]}
  close_untrusted: true
ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: server.pem}], backend: 'builtin:inspect'}]}]";
    for (name, cert) in [("root.crt", &root), ("middle.crt", &middle), ("spire.crt", &spire)] {
        site.write(name, bundle(&[cert]));
    }
    site.write("c.yaml", yaml).write_leaf("server.pem", &Ca::new("servers").server(&[NAME]));
    let server = site.serve(&["--config", "c.yaml"]);
    let explain = |more: &[&str]| {
        site.run(&[&["explain", "--config=c.yaml", "--client-cert-file=client.pem"], more].concat())
    };
    let path = ["CN=deck,O=Example", "CN=middle", "CN=Our Root,O=Example"];

    let good = holder("upn:jo@a.test ip:10.0.0.2");
    site.write_leaf("client.pem", &good);
    let answer = explain(&["--json"]).1.parse::<Value>().unwrap();
    assert_eq!(
        ["status", "reason", "path"].map(|key| &answer["client"][key]),
        [&json!("verified"), &json!(null), &json!(path)]
    );
    let seen = &inspect(&Client::default().presenting(&good), server.address(), NAME).unwrap()["client"];
    assert_eq!(
        ["emails", "upns", "ip_addresses"].map(|key| &seen[key]),
        [&json!([]), &json!(["jo@a.test"]), &json!(["10.0.0.2"])]
    );

    let bad = holder("upn:jo@b.test\n");
    site.write_leaf("client.pem", &bad);
    let why = r"`CN=deck,O=Example` has the name `jo@b.test\n`, which `CN=middle` has a constraint for";
    let client = &explain(&["--json"]).1.parse::<Value>().unwrap()["client"];
    assert_eq!(
        ["status", "reason", "path"].map(|key| &client[key]),
        [&json!("refused"), &json!("constraint_violated"), &json!(path)]
    );
    let text = explain(&[]).1;
    assert!(text.contains(why) && text.contains("under CN=middle"), "{text}");
    assert!(text.contains("CN=spire, only for the SPIFFE IDs of a.test"), "{text}");
    assert!(inspect(&Client::default().presenting(&bad), server.address(), NAME).is_err());
    server.wait_for_log("which `CN=middle` has a constraint for");

    site.write("client.pem", &bad.key_pem);
    let (code, _, error) = explain(&[]);
    assert!(code == 1 && error.contains("client.pem") && error.contains("private key"), "{error}");
}
