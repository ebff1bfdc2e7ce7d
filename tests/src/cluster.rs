//! A real kube-apiserver and etcd on loopback, with the manifests of `deploy/kubernetes` applied.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::client::Client;
use crate::crds;
use crate::pki::Ca;
use crate::serve::{Process, Site, connect, wait_until};
use crate::tools::program_where;
use crate::wire::Reserved;

#[derive(Debug)]
pub struct Cluster {
    /// It has `kubeconfig`, for the shipped service account.
    pub site: Site,
    server: Option<Process>,
    _etcd: Process,
    /// The API server's, etcd's, and that of etcd's peers.
    ports: [Reserved; 3],
    programs: [PathBuf; 4],
}

impl Cluster {
    /// One with no CRDs. None if a program is missing.
    pub fn bare() -> Option<Self> {
        let find = |name| program_where(name, name, "--help", |_| true);
        let programs = [find("kube-apiserver")?, find("kubectl")?, find("etcd")?, find("etcdctl")?];
        let (site, ca, ports) = (Site::new(), Ca::new("cluster"), [(); 3].map(|()| Reserved::new()));
        let own = ca.server(&["127.0.0.1"]);
        site.write("api-ca.crt", ca.pem())
            .write("api.crt", &own.chain_pem)
            .write("api.key", &own.key_pem)
            .write("tokens.csv", format!("{ADMIN},admin,1,system:masters\n"))
            .write("audit.yaml", AUDIT_POLICY);
        let [client, peer] = [1, 2].map(|index| format!("http://{}", ports[index].address));
        let mut etcd = Command::new(&programs[2]);
        etcd.current_dir(site.path("")).args(
            format!(
                "--data-dir=etcd --logger=zap --log-level=error --listen-client-urls={client} --advertise-client-urls={client} \
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            )
            .split(' '),
        );
        let mut this = Self { _etcd: site.spawn(etcd), site, server: None, ports, programs };
        this.write_kubeconfig("admin.kubeconfig", ADMIN, "default");
        this.start_server();
        let shipped =
            ["0-namespace", "1-rbac", "2-deployment"].map(|name| format!("--filename={DEPLOY}/{name}.yaml"));
        this.kubectl(&["apply", "--warnings-as-errors", &shipped[0], &shipped[1], &shipped[2]]);
        let token = this.kubectl(&["create", "token", "handclasp", "--namespace=handclasp"]);
        this.write_kubeconfig("kubeconfig", token.trim(), "handclasp");
        Some(this)
    }

    /// One with the Gateway API and the shipped class.
    pub fn new() -> Option<Self> {
        Self::bare().inspect(Self::install_gateway_api)
    }

    /// `HANDCLASP_GATEWAY_CRDS` may name a file or folder with the API's own CRDs, to use instead of ours.
    pub fn install_gateway_api(&self) {
        match env::var("HANDCLASP_GATEWAY_CRDS") {
            Ok(path) => drop(self.kubectl(&["create", "--filename", &path])),
            Err(_) => self.apply(&crds::gateway_api()),
        }
        self.await_crds();
        self.kubectl(&["apply", "--filename", &format!("{DEPLOY}/3-class.yaml")]);
    }

    pub fn await_crds(&self) {
        wait_until("the CRDs are established", || {
            let is_established = |each: &Value| each["type"] == "Established" && each["status"] == "True";
            let crds = self.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
            crds["items"].as_array().unwrap().iter().all(|crd| {
                crd["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_established))
            })
        });
    }

    pub fn start_server(&mut self) {
        let (address, etcd) = (self.ports[0].address, self.ports[1].address);
        let flags = format!(
            "--etcd-servers=http://{etcd} --bind-address=127.0.0.1 --secure-port={} --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key --cert-dir=certs \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
             --service-account-issuer=https://cluster.test --service-account-key-file=api.crt \
             --service-account-signing-key-file=api.key --audit-policy-file=audit.yaml --audit-log-path=audit.log",
            address.port()
        );
        let mut command = Command::new(&self.programs[0]);
        command.current_dir(self.site.path("")).args(flags.split(' '));
        let mut server = self.site.spawn(command);
        wait_until("the API server is ready", || {
            server.assert_running();
            matches!(self.request("GET", "/readyz", ""), Ok((200, _)))
        });
        self.server = Some(server.quiet());
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    /// Starts `handclasp serve --kubernetes` with the Gateway ports 443 to 445 on free ones, and does not wait.
    ///
    /// It serves the Gateways of `default`, unless `args` pick others.
    pub fn replica(&self, args: &[&str]) -> Process {
        let own =
            "serve --kubernetes --kubeconfig=kubeconfig --bind=127.0.0.1 --admin=127.0.0.1:0 --workers=1";
        let mut all = Vec::from_iter(
            own.split(' ').chain(["--port-map=443=0,444=0,445=0"]).chain(args.iter().copied()),
        );
        if !args.iter().any(|each| each.starts_with("--gateway-name")) {
            all.push("--gateway-namespace=default");
        }
        let process = self.site.spawn(self.site.command(&all));
        wait_until("the admin port is open", || process.stdout().contains("admin on"));
        process
    }

    /// What it prints, as the administrator.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        let mut command = Command::new(&self.programs[1]);
        command.current_dir(self.site.path("")).args(["--kubeconfig=admin.kubeconfig", "--cache-dir=cache"]);
        let output = command.args(args).output().unwrap();
        assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn apply(&self, documents: &[String]) {
        self.site.write("apply.yaml", documents.concat());
        self.kubectl(&["apply", "--validate=false", "--filename=apply.yaml"]);
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null)
    }

    /// A request by the administrator that must succeed. A `PATCH` is a JSON merge patch.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (code, answer) = self.request(method, path, &body).unwrap();
        assert!(code < 300, "{method} {path}: {answer}");
        answer.parse().unwrap()
    }

    /// Gives a Service in `default` one EndpointSlice for each of `endpoints`, with those conditions.
    ///
    /// The API server takes no loopback address, so they go straight into its etcd, from where it serves them.
    pub fn set_endpoints(&self, service: &str, endpoints: &[(SocketAddr, Value)]) {
        for (index, (address, conditions)) in endpoints.iter().enumerate() {
            let name = format!("{service}-{index}");
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": name, "namespace": "default", "uid": name, "labels": {"kubernetes.io/service-name": service}},
                "ports": [{"name": "tls", "port": address.port()}],
                "endpoints": [{"addresses": [address.ip()], "conditions": conditions}],
            });
            self.etcdctl(&["put", &format!("/registry/endpointslices/default/{name}"), &slice.to_string()]);
        }
    }

    /// For changes while the API server is away.
    #[track_caller]
    pub fn etcdctl(&self, args: &[&str]) -> String {
        let endpoint = format!("--endpoints=http://{}", self.ports[1].address);
        let output = Command::new(&self.programs[3])
            .args([&endpoint, "--command-timeout=60s"])
            .args(args)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The requests of the shipped service account so far, as `verb resource name code`.
    pub fn requests(&self) -> Vec<String> {
        let describe = |line: &str| {
            let event = line.parse::<Value>().ok()?;
            let object = |key: &str| event["objectRef"][key].as_str();
            let resource =
                Vec::from_iter([object("resource")?].into_iter().chain(object("subresource"))).join("/");
            let (verb, code) = (event["verb"].as_str()?, &event["responseStatus"]["code"]);
            Some(format!("{verb} {resource} {} {code}", object("name").unwrap_or("-")))
        };
        fs::read_to_string(self.site.path("audit.log")).unwrap().lines().filter_map(describe).collect()
    }

    /// The status and body of any answer.
    pub fn request(&self, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
        let mut tls = connect(&Client::default(), self.ports[0].address, "127.0.0.1")?;
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        // HTTP/1.0 keeps the answer from coming in chunks.
        let head = format!(
            "{method} {path} HTTP/1.0\r\nAuthorization: Bearer {ADMIN}\r\nContent-Type: application/{kind}"
        );
        tls.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut answer = String::new();
        tls.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head["HTTP/1.0 ".len()..][..3].parse().unwrap(), body.into()))
    }

    fn write_kubeconfig(&self, file: &str, token: &str, namespace: &str) {
        let server = format!("https://{}", self.ports[0].address);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "api-ca.crt"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        self.site.write(file, config.to_string());
    }
}

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes");
const ADMIN: &str = "token-of-a-throwaway-cluster";
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\n\
    rules: [{level: Metadata, users: ['system:serviceaccount:handclasp:handclasp']}]";
