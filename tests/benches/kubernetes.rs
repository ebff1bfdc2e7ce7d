//! What 2,000 TLSRoutes, and 5,000 listeners in ListenerSets, cost `serve --kubernetes`. It is here because it needs the tests' cluster.
//!
//! `cargo bench --package handclasp-tests --bench kubernetes -- [ROUTES [LISTENERS [LISTENERS_PER_SET]]]`

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use handclasp_tests::client::Client;
use handclasp_tests::cluster::Cluster;
use handclasp_tests::manifest::{api, config_map, frontend, grant, https, service, terminate, validation};
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::{Process, connect};
use handclasp_tests::wire::loopback;
use serde_json::{Value, json};

fn main() {
    let mut numbers = env::args().filter_map(|each| each.parse::<usize>().ok());
    routes(numbers.next().unwrap_or(2000));
    listener_sets(numbers.next().unwrap_or(5000), numbers.next().unwrap_or(1));
}

fn routes(count: usize) {
    let (cluster, leaf) = (cluster(), Ca::new("ca").server(&["*.routes.test"]));
    let gateway = format!("gatewayClassName: handclasp, listeners: [{}]", terminate("tls", 443, "", "site"));
    cluster.apply(&[api("Gateway", "edge", &gateway), service("app")]);
    cluster.send("POST", SECRETS, &secret("site", &leaf));
    let backend = TcpListener::bind(loopback()).unwrap();
    cluster.set_endpoints("app", &[(backend.local_addr().unwrap(), json!({"ready": true}))]);
    let host = |index: usize| format!("r{index}.routes.test");
    in_parallel(&Vec::from_iter(0..count), |index| {
        let route = json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "TLSRoute", "metadata": {"name": format!("r{index}")},
            "spec": {
                "parentRefs": [{"name": "edge"}], "hostnames": [host(*index)],
                "rules": [{"backendRefs": [{"name": "app", "port": 443}]}],
            },
        });
        cluster.send("POST", &format!("{API}/namespaces/default/tlsroutes"), &route);
    });
    let started = Instant::now();
    let replica = cluster.replica(&[]);
    until(POLL, || replica.admin_get("/readyz").0 == 200);
    connect(&Client::default(), replica.address(), &host(count - 1)).unwrap();
    println!("{count} routes serve after {:.0?}, with {}", started.elapsed(), memory(&replica));
}

fn listener_sets(count: usize, per_set: usize) {
    let (cluster, ca) = (cluster(), Ca::new("ca"));
    let gateway = format!(
        "gatewayClassName: handclasp, allowedListeners: {{namespaces: {{from: All}}}}, listeners: [{}], {}",
        https("own", 443, "own.test", "kube-public/own"),
        frontend(&validation(&["cas"], ""), &[])
    );
    let lend = grant("kube-public/lend", "Gateway", "default", "kind: Secret");
    cluster.apply(&[api("Gateway", "edge", &gateway), config_map("cas", &ca), lend]);
    cluster.send("POST", "/api/v1/namespaces/kube-public/secrets", &secret("own", &ca.server(&["own.test"])));
    eprintln!("creating {count} Secrets and {} ListenerSets", count.div_ceil(per_set));
    let all = Vec::from_iter(0..count);
    let sets = Vec::from_iter(all.chunks(per_set));
    in_parallel(&sets, |set| create(&cluster, &ca, set));

    let started = Instant::now();
    let replica = cluster.replica(&[]);
    until(POLL, || replica.admin_get("/readyz").0 == 200);
    println!("ready after {:.1?}, with {}", started.elapsed(), memory(&replica));
    let written = || {
        cluster
            .requests()
            .iter()
            .filter(|each| each.starts_with("patch listenersets") && each.ends_with("200"))
            .count()
    };
    until(Duration::from_secs(2), || written() >= sets.len());
    println!("every status written after {:.0?}, with {}", started.elapsed(), memory(&replica));

    let address = replica.address();
    let served = |name: &str| {
        Some(connect(&Client::default(), address, name).ok()?.conn.peer_certificates()?[0].clone())
    };
    let (mut whole, mut own) = (Vec::new(), Vec::new());
    for index in (0..count).step_by(count.div_ceil(50)) {
        let (name, host) = (format!("t{index}"), format!("t{index}.test"));
        let leaf = ca.server(&[&host]);
        // Each change meets an idle controller.
        thread::sleep(Duration::from_millis(500));
        cluster.send("PUT", &format!("{SECRETS}/{name}"), &secret(&name, &leaf));
        whole.push(until(Duration::from_millis(2), || served(&host).as_ref() == Some(&leaf.chain[0])));
        thread::sleep(Duration::from_millis(100));
        own.push(Duration::from_secs_f64(replica.metric("last_reload_duration_seconds").unwrap()));
    }
    println!("a changed Secret is served after {}", spread(whole));
    println!("  of which translating and reloading take {}", spread(own));
    println!("after those changes: {}", memory(&replica));
    for (what, path, host) in [
        ("Secret", &*format!("{SECRETS}/t0"), "t0.test"),
        ("ReferenceGrant", &format!("{API}/namespaces/kube-public/referencegrants/lend"), "own.test"),
        ("CA", "/api/v1/namespaces/default/configmaps/cas", "t1.test"),
    ] {
        thread::sleep(Duration::from_millis(500));
        assert!(served(host).is_some());
        cluster.send("DELETE", path, &Value::Null);
        println!(
            "a deleted {what} takes effect after {:.0?}",
            until(Duration::from_millis(2), || served(host).is_none())
        );
    }
}

fn cluster() -> Cluster {
    Cluster::new().expect("it needs kube-apiserver, kubectl and etcd")
}

fn in_parallel<T: Sync>(all: &[T], work: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for part in all.chunks(all.len().div_ceil(8)) {
            scope.spawn(|| part.iter().for_each(&work));
        }
    });
}

fn create(cluster: &Cluster, ca: &Ca, set: &[usize]) {
    let listener = |index: &usize| {
        let (name, host) = (format!("t{index}"), format!("t{index}.test"));
        cluster.send("POST", SECRETS, &secret(&name, &ca.server(&[&host])));
        json!({"name": name, "protocol": "HTTPS", "port": 443, "hostname": host, "tls": {"certificateRefs": [{"name": name}]}})
    };
    let set = json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet", "metadata": {"name": format!("s{}", set[0])},
        "spec": {"parentRef": {"name": "edge"}, "listeners": Value::from_iter(set.iter().map(listener))},
    });
    cluster.send("POST", &format!("{API}/namespaces/default/listenersets"), &set);
}

fn secret(name: &str, leaf: &Leaf) -> Value {
    let [chain, key] = [&leaf.chain_pem, &leaf.key_pem].map(|pem| BASE64_STANDARD.encode(pem));
    json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "data": {"tls.crt": chain, "tls.key": key}})
}

fn until(pause: Duration, mut condition: impl FnMut() -> bool) -> Duration {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(600), "it never happened");
        thread::sleep(pause);
    }
    started.elapsed()
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    format!(
        "a median of {:.0?}, and at most {:.0?}, in {} changes",
        times[times.len() / 2],
        times[times.len() - 1],
        times.len()
    )
}

fn memory(process: &Process) -> String {
    let [now, peak] = ["VmRSS", "VmHWM"].map(|key| {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        status.split_once(key).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    });
    format!("{now} MiB resident (peak {peak})")
}

const API: &str = "/apis/gateway.networking.k8s.io/v1";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const POLL: Duration = Duration::from_millis(20);
