//! Answers that Pebble cannot be made to give, from a directory of ours that leaves it only the account.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::*;

struct OddCa {
    server: Process,
    front: Web,
    pebble: Pebble,
}

impl OddCa {
    /// `answer` is given a path and how often that was asked for before. Where it gives nothing, all stays pending.
    fn start(
        answer: impl Fn(&str, usize, &str) -> Option<(&'static str, String)> + Send + Sync + 'static,
    ) -> Option<Self> {
        let pebble = Pebble::start(&json!({}))?;
        let front = Web::start(Some(&pebble.ca.server(&["127.0.0.1"])));
        let (base, mut directory) = (format!("https://{}", front.address), pebble.directory());
        directory["newOrder"] = format!("{base}/new").into();
        let config = config(&pebble, "", "").replace(&pebble.directory_url(), &format!("{base}/dir"));
        let counts = ["/dir", "/new", "/authz", "/challenge", "/order", "/finalize"]
            .map(|path| (path, AtomicUsize::new(0)));
        front.handle(move |head, _, out| {
            let (path, count) =
                counts.iter().find(|(path, _)| Some(*path) == head.split(' ').nth(1)).unwrap();
            let (status, body) =
                answer(path, count.fetch_add(1, Relaxed), &base).unwrap_or_else(|| match *path {
                    "/dir" => ("200 OK", directory.to_string()),
                    "/authz" => authorization(&base, "pending"),
                    "/challenge" => ("200 OK", challenge(&base, "pending").to_string()),
                    _ => order(&base, "pending"),
                });
            let wait = if status.starts_with("429") { "Retry-After: 1\r\n" } else { "" };
            out.write_all(&response(status, &format!("{wait}Location: {base}/order\r\n"), body.as_bytes()))
        });
        Some(Self { server: pebble.site.serve_yaml(&config, &ADMIN), front, pebble })
    }

    fn asked(&self, path: &str) -> usize {
        self.front.requests().iter().filter(|head| head.split(' ').nth(1) == Some(path)).count()
    }
}

fn order(base: &str, status: &str) -> (&'static str, String) {
    let order = json!({"status": status, "authorizations": [format!("{base}/authz")], "finalize": format!("{base}/finalize")});
    ("200 OK", order.to_string())
}

fn authorization(base: &str, of_challenge: &str) -> (&'static str, String) {
    let own = json!({"identifier": {"type": "dns", "value": NAME}, "status": "pending", "challenges": [challenge(base, of_challenge)]});
    ("200 OK", own.to_string())
}

fn challenge(base: &str, status: &str) -> Value {
    let error = (status == "invalid").then(|| problem("serverInternal", 500, "the proof was wrong"));
    json!({"type": "tls-alpn-01", "url": format!("{base}/challenge"), "token": "t", "status": status, "error": error})
}

fn problem(kind: &str, status: u16, detail: &str) -> Value {
    json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "status": status, "detail": detail})
}

#[test]
fn an_order_outlasts_a_hiccup_and_is_given_up_when_refused() {
    let Some(ca) = OddCa::start(|path, count, base| match path {
        "/order" if count == 0 => Some(("503 Service Unavailable", "{}".into())),
        "/order" => Some(order(base, "ready")),
        "/finalize" => Some(("400 Bad Request", problem("badCSR", 400, "").to_string())),
        _ => None,
    }) else {
        return;
    };
    let first_failure = ca.server.wait_for_log("acme_failed");
    assert!(first_failure.contains("badCSR"), "{first_failure}");
    assert_eq!(stored(&ca.pebble, "order.json"), None);
}

#[test]
fn an_invalid_challenge_ends_an_order_that_the_ca_leaves_pending() {
    for says_so_at_once in [true, false] {
        let Some(ca) = OddCa::start(move |path, count, base| match path {
            "/challenge" if says_so_at_once => Some(("200 OK", challenge(base, "invalid").to_string())),
            "/authz" if count > 0 => Some(authorization(base, "invalid")),
            _ => None,
        }) else {
            return;
        };
        let said = ca.server.wait_for_log("acme_failed");
        assert!(said.contains("the proof was wrong") && stored(&ca.pebble, "order.json").is_none(), "{said}");
        ca.server.signal(Signal::HUP);
        wait_until("it orders anew", || ca.asked("/new") == 2);
    }
}

#[test]
fn a_proxy_s_error_at_the_end_of_an_order_does_not_lose_it() {
    for (status, remedy) in
        [("429 Too Many Requests", "when the CA allows"), ("403 Forbidden", "the way to the CA")]
    {
        let Some(ca) = OddCa::start(move |path, _, base| match path {
            "/new" | "/order" => Some(order(base, "ready")),
            "/finalize" => Some((status, "<html>Slow down</html>".into())),
            _ => None,
        }) else {
            return;
        };
        assert!(ca.server.wait_for_log("acme_failed").contains(remedy));
        ca.server.signal(Signal::HUP);
        wait_until("it goes on", || ca.asked("/finalize") >= 2);
        assert_eq!(ca.asked("/new"), 1);
    }
}

#[test]
fn the_link_that_lifts_a_pause_is_shown_whole() {
    let link = format!("https://portal.ca.test/sfe/v1/unpause?jwt={}.end", "e".repeat(1200));
    let refusal = problem(
        "rateLimited",
        429,
        &format!("Your account is paused for {}. Please visit: {link}", "shop.example.org, ".repeat(100)),
    )
    .to_string();
    let Some(ca) =
        OddCa::start(move |path, _, _| (path == "/new").then(|| ("429 Too Many Requests", refusal.clone())))
    else {
        return;
    };
    let said = ca.server.wait_for_log("acme_failed");
    assert!(said.contains(&link) && said.contains("follow the CA's link"), "{said}");
}
