//! Ports, their listeners, and what a listener names.

use super::keys::{
    BACKEND_KEYS, BACKEND_TLS_KEYS, CERTIFICATE_KEYS, LISTENER_KEYS, PORT_KEYS, PROXY_KEYS, block,
};
use super::policy::{parse_all, profile, tls_keys};
use super::reader::Reader;
use crate::base::diagnostic::Diagnostic;
use crate::config::{
    BackendAddress, BackendConfig, BackendTlsConfig, Builtin, CertificateConfig, ListenerConfig,
    ListenerMode, PortConfig, ProxyProtocol, Source,
};
use crate::sources::tree::Field;

impl Reader<'_> {
    pub(super) fn port(self, field: Field<'_>) -> PortConfig {
        let Some(via) = field.get("via") else {
            if field.is_map() && field.get("listen").is_none() {
                let remedy = "add `listen`, or for a tenant `via`";
                field.report(Diagnostic::error("missing_key", "`listen` is missing from `ports`", remedy));
            }
            return self.any_port(field, field.get("listen"));
        };
        let read =
            |field: Field<'_>| self.any_port(field, field.get("listen")).via(via.text().unwrap_or_default());
        // A tenant's faults are its own, but only by its name does the engine know what it had before.
        let Some(name) = field.require("name").and_then(Field::text) else { return read(field) };
        field.checked(read).unwrap_or_else(|mut faults| {
            faults.truncate(FAULTS_OF_A_TENANT);
            PortConfig { faults, ..PortConfig::named(name).via("").at(&field.origin()) }
        })
    }

    fn any_port(self, field: Field<'_>, listen: Option<Field<'_>>) -> PortConfig {
        let block = block(field, PORT_KEYS);
        let addresses = listen.map(addresses).unwrap_or_default();
        let name = block.get("name").and_then(Field::text).map(str::to_owned);
        let mut port = PortConfig::named("").at(&block.origin());
        port.name = name.or_else(|| addresses.is_empty().then(|| nameless(block)));
        port.addresses = addresses;
        port.profile = block.get("tls").map(profile);
        port.stated_tls.own = block.get("tls").map(tls_keys);
        port = match block.get("client_validation") {
            Some(field) if field.is_word("default") => port.default_client_validation(),
            Some(field) => port.client_validation(self.client_validation(field)),
            None => port,
        };
        port.alpn = block.get("alpn").map(alpn);
        match block.get("accept_proxy_protocol") {
            Some(field) if field.is_word("none") => port = port.no_proxy_protocol(),
            field => port.proxy_protocol = field.and_then(|field| field.faultless(proxies)),
        }
        port.listeners = block.list("listeners").map(|field| self.listener(field)).collect();
        port
    }

    fn listener(self, field: Field<'_>) -> ListenerConfig {
        let block = block(field, LISTENER_KEYS);
        let modes =
            [ListenerMode::Terminate, ListenerMode::Passthrough, ListenerMode::Close, ListenerMode::Delegate];
        let mode = |field: Field<'_>| field.choice(&modes.map(|mode| (mode.name(), mode)));
        let mut listener = ListenerConfig::new().at(&block.origin());
        listener.mode =
            block.get("mode").map_or(Some(ListenerMode::Terminate), mode).unwrap_or(ListenerMode::Close);
        listener.name = block.get("name").and_then(Field::text).map(str::to_owned);
        // A name at fault must not pass for a second listener without one.
        let stand_in = || format!("line-{}.invalid", block.origin().line()?).parse().ok();
        listener.hostname = block.get("hostname").and_then(|field| field.parse().or_else(stand_in));
        listener.alpn = block.get("alpn").map(alpn);
        listener.strict_sni = block.get("strict_sni").and_then(Field::boolean).unwrap_or(false);
        listener.send_proxy_protocol =
            block.get("send_proxy_protocol").and_then(Field::boolean).unwrap_or(false);
        listener.backend_checks_host =
            block.get("backend_checks_host").and_then(Field::boolean).unwrap_or(false);
        let mut certificates = Vec::new();
        let read = |block: Field<'_>| {
            let each = |field: Field<'_>| field.faultless(|field| self.certificate(field))?;
            certificates.extend(block.list("certificates").filter_map(each));
        };
        // One at fault must not make it a listener without any.
        listener.on_demand = block.faultless(read).is_none();
        listener.certificates = certificates;
        listener.backends = self.backends(block, listener.mode);
        listener
    }

    fn certificate(self, field: Field<'_>) -> Option<CertificateConfig> {
        let block = block(field, CERTIFICATE_KEYS);
        let key = block.get("key_file").and_then(|field| self.path(field));
        let hostnames = block.get("hostnames").map(parse_all);
        let ocsp = block.get("ocsp_file").and_then(|field| self.path(field));
        let has_files =
            ["cert_file", "dir", "key_file", "key_uri"].iter().any(|key| block.get(key).is_some());
        let mut certificate = match (block.get("cert_file"), block.get("dir"), key, block.get("key_uri")) {
            _ if let Some(names) = block.get("acme") => {
                if has_files {
                    let message = "a certificate that comes by `acme` has no files";
                    names.report(Diagnostic::error(
                        "invalid_certificate_entry",
                        message,
                        "give each its own item",
                    ));
                }
                CertificateConfig::acme(parse_all(names))
            }
            (Some(chain), None, Some(key), None) => CertificateConfig::pair(self.path(chain)?, key),
            (Some(chain), None, None, Some(uri)) => {
                CertificateConfig::key_uri(self.path(chain)?, uri.text()?)
            }
            (Some(both), None, None, None) => CertificateConfig::combined(self.path(both)?),
            (None, Some(folder), None, None) => CertificateConfig::folder(self.path(folder)?),
            _ if !block.is_map() => return None,
            _ => {
                let message = "a certificate needs either `cert_file` or `dir`, or else `acme`";
                let remedy = "write {cert_file: F, key_file: K}, {cert_file: F, key_uri: U}, {cert_file: F} if F holds \
                     the key, or {dir: D}";
                block.report(Diagnostic::error("invalid_certificate_entry", message, remedy));
                return None;
            }
        };
        certificate.hostnames = hostnames;
        certificate.password =
            block.get("password_file").and_then(|field| self.path(field)).map(Source::file);
        certificate.ocsp_fetch = block.get("ocsp_fetch").and_then(Field::boolean).unwrap_or(false);
        certificate.ocsp = ocsp.map(Source::file);
        Some(certificate.at(&block.origin()))
    }

    fn backends(self, listener: Field<'_>, mode: ListenerMode) -> Vec<BackendConfig> {
        let waives_tls = listener.get("backend_tls").is_some_and(|field| field.is_word("none"));
        let tls = listener.get("backend_tls").filter(|_| !waives_tls).map(|field| self.backend_tls(field));
        let fault = |field: Field<'_>, message, remedy| {
            field.report(Diagnostic::error("invalid_backend", message, remedy))
        };
        let (field, backends) = match (listener.get("backend"), listener.get("backends")) {
            (Some(one), None) => (one, Vec::from_iter(self.backend_address(one).map(BackendConfig::new))),
            (one, Some(list)) => {
                let read =
                    |list: Field<'_>| Vec::from_iter(list.items().filter_map(|item| self.backend(item)));
                let backends = list.faultless(read);
                if one.is_some() {
                    fault(
                        list,
                        "a listener has both `backend` and `backends`",
                        "list them all under `backends`",
                    );
                } else if backends.as_ref().is_some_and(|all| all.iter().all(|each| each.weight == 0)) {
                    let remedy = "give one a weight above 0, or write `backend: builtin:refuse`";
                    fault(list, "no item of `backends` would get a connection", remedy);
                }
                (list, backends.unwrap_or_default())
            }
            (None, None) if matches!(mode, ListenerMode::Close | ListenerMode::Delegate) && tls.is_none() => {
                return Vec::new();
            }
            (None, None) => (listener, vec![BackendConfig::new(BackendAddress::Builtin(Builtin::Inspect))]),
        };
        if mode == ListenerMode::Passthrough && backends.iter().any(|each| each.address.is_builtin()) {
            fault(
                field,
                "a passthrough listener needs a backend that speaks TLS",
                "set `backend` to HOST:PORT or unix:PATH",
            );
        }
        backends
            .into_iter()
            .map(|backend| BackendConfig { tls: tls.clone(), waives_tls, ..backend })
            .collect()
    }

    fn backend(self, item: Field<'_>) -> Option<BackendConfig> {
        if !item.is_map() {
            return self.backend_address(item).map(BackendConfig::new);
        }
        let block = block(item, BACKEND_KEYS);
        let weight = block.get("weight").and_then(Field::number).unwrap_or(1);
        Some(BackendConfig::new(self.backend_address(block.require("address")?)?).weight(weight))
    }

    fn backend_address(self, field: Field<'_>) -> Option<BackendAddress> {
        Some(match field.parse()? {
            BackendAddress::Unix(path) => BackendAddress::Unix(self.folder.join(path)),
            other => other,
        })
    }

    fn backend_tls(self, field: Field<'_>) -> BackendTlsConfig {
        let block = block(field, BACKEND_TLS_KEYS);
        let source = |field| self.path(field).map(Source::file);
        let key = block.get("key_file").and_then(source);
        let chain = if key.is_some() { block.require("cert_file") } else { block.get("cert_file") };
        BackendTlsConfig {
            cas: self.paths(block, "ca_file").into_iter().map(Source::file).collect(),
            system_roots: block.get("system_roots").and_then(Field::boolean).unwrap_or(false),
            server_name: block.get("server_name").and_then(Field::parse),
            dns_names: block.get("dns_names").map(parse_all).unwrap_or_default(),
            uris: block.list("uris").filter_map(Field::text).map(str::to_owned).collect(),
            certificate: chain.and_then(source).map(|chain| (chain, key)),
        }
    }
}

fn nameless(port: Field<'_>) -> String {
    format!("on line {}", port.origin().line().unwrap_or_default())
}

fn addresses(listen: Field<'_>) -> Vec<std::net::SocketAddr> {
    let expected = "an IP address and a port, such as 127.0.0.1:8443, 0.0.0.0:443 or \"[::]:443\"";
    let read = |list: Field<'_>| {
        Vec::from_iter(list.items().filter_map(|item| item.convert(expected, |text| text.parse().ok())))
    };
    let found = listen.faultless(read);
    if found.as_ref().is_some_and(Vec::is_empty) {
        listen.report(Diagnostic::error(
            "invalid_value",
            "`listen` has no address",
            format!("write {expected}"),
        ));
    }
    found.unwrap_or_default()
}

fn alpn(list: Field<'_>) -> Vec<Vec<u8>> {
    // `alpn: h2,http/1.1` would otherwise offer one protocol that no client has.
    let protocol = |item: Field<'_>| {
        item.convert("a list, such as [h2, http/1.1]", |text| {
            (!text.contains([',', ' '])).then(|| text.into())
        })
    };
    list.items().filter_map(protocol).collect()
}

pub(super) fn proxies(field: Field<'_>) -> ProxyProtocol {
    let block = block(field, PROXY_KEYS);
    let network = |item: Field<'_>| {
        ProxyProtocol::from_networks([item.text()?]).map_err(|fault| item.report(fault)).ok()
    };
    ProxyProtocol {
        from: block.list("from").filter_map(network).flat_map(|one| one.from).collect(),
        allow_direct: block.get("allow_direct").and_then(Field::boolean).unwrap_or(false),
    }
}

/// Aliases could otherwise multiply a thousand faults by every tenant.
const FAULTS_OF_A_TENANT: usize = 10;
