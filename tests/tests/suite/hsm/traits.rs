//! What real tokens do and SoftHSM does not, by way of a module that stands before it.

use std::thread;

use super::*;

#[test]
fn no_pin_is_tried_on_the_last_try_or_once_it_is_locked() {
    for (traits, code) in [("final-try", "pin_final_try"), ("locked", "pin_locked")] {
        let Some(token) = with_key(traits) else { return };
        let (passed, said) = check(&token, &token.yaml(&["a"], "pin-value=wrong"));
        assert!(!passed && said.contains(code) && !said.contains("shim: login"), "{said}");
    }
}

#[test]
fn clients_wait_their_turn_for_a_session_however_the_token_is_named() {
    let Some(token) = with_key("two-sessions slow") else { return };
    token.import("b", &rcgen::PKCS_ECDSA_P256_SHA256);
    let yaml = token.yaml(&["a", "b"], "pin-source=pin").replace("object=b", "object=b;model=SoftHSM%20v2");
    token.site.write("handclasp.yaml", yaml);
    let server = token.site.spawn(token.command(&["serve", "--config", "handclasp.yaml"])).listening();
    let address = server.address();
    for name in ["a.test", "b.test"] {
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| inspect(&Client::default(), address, name).unwrap());
            }
        });
    }
    assert!(!server.stderr().contains("signer_failed"));
}

#[test]
fn a_key_may_ask_for_the_pin_at_each_signature() {
    let Some(token) = with_key("always") else { return };
    token.import("rsa", &rcgen::PKCS_RSA_SHA256);
    let server = token.serve(&["a", "rsa"], "pin-source=pin");
    let visit = |name| inspect(&Client::default(), server.address(), name);
    let logins = || server.stderr().matches("shim: login as 2").count();
    ["a.test", "rsa.test"].into_iter().for_each(|name| drop(visit(name).unwrap()));
    wait_until("each has logged in, for its check and for its client", || logins() == 4);

    token.site.write("pin", "wrong");
    assert!((0..3).all(|_| visit("a.test").is_err()));
    token.site.write("pin", PIN);
    visit("a.test").unwrap();
    wait_until("the wrong PIN was tried once, and the right one again", || logins() == 6);
}

#[test]
fn a_module_that_binds_to_the_c_library_first_signs() {
    let Some(token) = with_key("deep-bind") else { return };
    let server = token.serve(&["a"], "pin-source=pin");
    inspect(&Client::default(), server.address(), "a.test").unwrap();
}

#[test]
fn a_pin_is_needed_only_if_the_token_asks_for_one() {
    for (traits, expected) in [("no-login", (true, false)), ("pin-pad", (true, true)), ("", (false, false))] {
        let Some(token) = with_key(traits) else { return };
        let (passed, said) = check(&token, &token.yaml(&["a"], ""));
        assert_eq!((passed, said.contains("shim: login")), expected, "{traits}: {said}");
        assert_eq!(said.contains("no_pin"), !passed);
    }
    // Its keys may be private all the same.
    let Some(token) = with_key("") else { return };
    let token = Token { traits: Some("no-login"), ..token };
    assert!(check(&token, &token.yaml(&["a"], "pin-source=pin")).0);
}

#[test]
fn an_rsa_key_signs_whether_its_token_hashes_always_or_never() {
    for traits in ["never-hashes", "only-hashes"] {
        let Some(token) = Token::shimmed(traits) else { return };
        token.import("rsa", &rcgen::PKCS_RSA_SHA256);
        assert_every_rsa_scheme_signs(&token.serve(&["rsa"], "pin-source=pin"));
    }
}

#[test]
fn the_library_and_the_slot_are_matched_too() {
    let Some(token) = with_key("") else { return };
    let with = |attribute: &str| {
        let yaml = token.yaml(&["a"], "pin-source=pin");
        check(&token, &yaml.replace("object=a", &format!("object=a;{attribute}")))
    };
    let shown = Command::new(&token.util).arg("--version").output().unwrap().stdout;
    let version = String::from_utf8(shown).unwrap().rsplit_once('.').unwrap().0.to_owned();
    let mut slots = Command::new(&token.util);
    slots.arg("--show-slots").env("SOFTHSM2_CONF", token.site.path("softhsm.conf"));
    let slots = String::from_utf8(slots.output().unwrap().stdout).unwrap();
    let slot = slots.lines().find_map(|line| line.trim().strip_prefix("Description:")).unwrap().trim();
    for (name, right, code) in [
        ("library-manufacturer", "SoftHSM", "token_unavailable"),
        ("library-description", "Implementation of PKCS11", "token_unavailable"),
        ("library-version", &version, "token_unavailable"),
        ("slot-manufacturer", "SoftHSM project", "token_unavailable"),
        ("slot-description", slot, "token_unavailable"),
        ("module-name", "SHIM", "invalid_key_uri"),
    ] {
        let (passed, said) = with(&format!("{name}={}", right.replace(' ', "%20")));
        assert!(passed, "{name}: {said}");
        let (passed, said) = with(&format!("{name}=9"));
        assert!(!passed && said.contains(code), "{name}: {said}");
    }
}

fn with_key(traits: &'static str) -> Option<Token> {
    Token::shimmed(traits).inspect(|token| token.import("a", &rcgen::PKCS_ECDSA_P256_SHA256))
}
