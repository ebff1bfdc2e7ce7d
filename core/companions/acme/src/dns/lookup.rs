//! Finding where a record belongs, and waiting until every server of its zone has it.

use std::net::SocketAddr;
use std::time::Duration;

use handclasp::Diagnostic;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use tokio::time::{Instant, sleep};

use super::provider::Record;
use crate::schedule::SECOND;

pub(crate) struct Lookup {
    resolver: TokioResolver,
    /// The operator's, or else the port of those that each zone names.
    servers: Result<Vec<SocketAddr>, u16>,
}

impl Lookup {
    pub(crate) fn new(servers: &[SocketAddr]) -> Result<Self, Diagnostic> {
        if !servers.is_empty() {
            return Ok(Self { resolver: asking(servers)?, servers: Ok(servers.into()) });
        }
        let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
        Ok(Self { resolver: resolver.map_err(|why| failed("the system's resolver", why))?, servers: Err(53) })
    }

    /// Where the record for `domain` belongs, since an operator may delegate it by a CNAME.
    pub(crate) async fn place(&self, domain: &str) -> Result<String, Diagnostic> {
        let mut name = format!("_acme-challenge.{domain}.");
        let mut next = self.alias(&name).await?;
        // That of a wildcard in the zone is no delegation, and gives way to our record.
        if next.is_some() && next == self.alias(&format!("_acme-{:x}.{domain}.", fastrand::u64(..))).await? {
            return Ok(name);
        }
        for _ in 0..=MAX_ALIASES {
            let Some(target) = next else { return Ok(name) };
            // It is a stranger's text, and goes to the hook.
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if target.starts_with(['-', '.']) || !target.bytes().all(is_plain) {
                return Err(failed(&name, "its CNAME is not a plain name"));
            }
            (next, name) = (self.alias(&target).await?, target);
        }
        Err(failed(&name, "its CNAMEs go on too long"))
    }

    /// A CA may ask any of a zone's servers, and a miss counts against the account.
    pub(crate) async fn await_all(&self, records: &[Record], patience: Duration) -> Result<(), Diagnostic> {
        let end = Instant::now() + patience;
        for record in records {
            for (server, addresses) in self.servers_of(&record.name).await? {
                let (resolver, mut pause) = (asking(&addresses)?, SECOND / 4);
                while let Err(why) = has(&resolver, record).await {
                    if Instant::now() >= end {
                        let message = format!(
                            "after {} seconds, the TXT record {} is not at {server}: {why}",
                            patience.as_secs(),
                            record.name
                        );
                        let remedy = "check that the hook writes to the zone that this server has, or name those to ask in `dns_servers`";
                        return Err(Diagnostic::error("dns_record_missing", message, remedy));
                    }
                    sleep(pause).await;
                    pause = (2 * pause).min(5 * SECOND);
                }
            }
        }
        Ok(())
    }

    async fn alias(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        let target = |data| {
            if let RData::CNAME(target) = data { Some(target.to_ascii().to_lowercase()) } else { None }
        };
        let found = own_records(&self.resolver, name, RecordType::CNAME).await;
        Ok(found.map_err(|why| failed(name, why))?.into_iter().find_map(target))
    }

    /// Each with its addresses, of which any one may answer: many networks have no IPv6.
    async fn servers_of(&self, name: &str) -> Result<Vec<(String, Vec<SocketAddr>)>, Diagnostic> {
        let port = match &self.servers {
            Ok(given) => return Ok(given.iter().map(|server| (server.to_string(), vec![*server])).collect()),
            Err(port) => *port,
        };
        let zones = std::iter::successors(Some(name), |zone| Some(zone.split_once('.')?.1));
        for zone in zones.filter(|zone| !zone.is_empty()) {
            let (found, mut servers) = (own_records(&self.resolver, zone, RecordType::NS).await, Vec::new());
            for data in found.map_err(|why| failed(zone, why))? {
                let RData::NS(host) = data else { continue };
                let addresses = self.resolver.lookup_ip(host.0.clone()).await;
                let addresses = addresses.map_err(|why| failed(&host.to_ascii(), why))?;
                servers.push((host.to_ascii(), addresses.iter().map(|ip| (ip, port).into()).collect()));
            }
            if !servers.is_empty() {
                return Ok(servers);
            }
        }
        Err(failed(name, "no zone above it names any servers"))
    }
}

async fn has(server: &TokioResolver, record: &Record) -> Result<(), String> {
    server.clear_cache();
    let is_ours =
        |data: &RData| matches!(data, RData::TXT(text) if text.txt_data.concat() == record.value.as_bytes());
    let found = own_records(server, &record.name, RecordType::TXT).await?;
    found.iter().any(is_ours).then_some(()).ok_or_else(|| "it answers without that value".into())
}

/// Those at `name` itself, and not at the far end of a CNAME.
async fn own_records(resolver: &TokioResolver, name: &str, kind: RecordType) -> Result<Vec<RData>, String> {
    let name = Name::from_ascii(name).map_err(|why| why.to_string())?;
    match resolver.lookup(name.clone(), kind).await {
        Ok(found) => Ok(found
            .answers()
            .iter()
            .filter(|each| each.name == name)
            .map(|each| each.data.clone())
            .collect()),
        Err(why) if why.is_no_records_found() => Ok(Vec::new()),
        Err(why) => Err(why.to_string()),
    }
}

fn asking(servers: &[SocketAddr]) -> Result<TokioResolver, Diagnostic> {
    let server = |address: &SocketAddr| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        server
    };
    let config = ResolverConfig::from_name_servers(servers.iter().map(server).collect());
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    builder.options_mut().use_hosts_file = ResolveHosts::Never;
    builder.build().map_err(|why| failed("a DNS server", why))
}

fn failed(what: &str, why: impl std::fmt::Display) -> Diagnostic {
    let remedy = "check that name in DNS and the way to its servers, or name those to ask in `dns_servers`";
    Diagnostic::error("dns_lookup_failed", format!("cannot look up {what}: {why:.300}"), remedy)
}

pub(crate) const PROPAGATION: Duration = Duration::from_secs(300);
const MAX_ALIASES: usize = 8;

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use hickory_resolver::proto::op::Message;
    use hickory_resolver::proto::rr::{self, rdata};
    use tokio::net::UdpSocket;

    use super::*;

    /// A server of `zone.test`, which has two, and a wildcard CNAME below `wild`.
    async fn server(address: SocketAddr, has_record: Arc<AtomicBool>) -> SocketAddr {
        let (socket, name) =
            (UdpSocket::bind(address).await.unwrap(), |text| Name::from_ascii(text).unwrap());
        let (address, alias) =
            (socket.local_addr().unwrap(), move |to| vec![RData::CNAME(rdata::CNAME(name(to)))]);
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut packet).await {
                let mut message = Message::from_vec(&packet[..length]).unwrap().into_response();
                let asked = message.queries[0].clone();
                let data = match (&*asked.name().to_ascii().to_lowercase(), asked.query_type()) {
                    ("zone.test.", RecordType::NS) => {
                        ["1.zone.test.", "2.zone.test."].map(|host| RData::NS(rdata::NS(name(host)))).into()
                    }
                    ("1.zone.test.", RecordType::A) => vec![RData::A(Ipv4Addr::new(127, 0, 0, 1).into())],
                    ("2.zone.test.", RecordType::A) => vec![RData::A(Ipv4Addr::new(127, 0, 0, 2).into())],
                    ("_acme-challenge.a.test.", _) => alias("hop.zone.test."),
                    ("hop.zone.test.", _) => alias("txt.deep.zone.test."),
                    ("_acme-challenge.loop.test.", _) => alias("_acme-challenge.loop.test."),
                    ("_acme-challenge.odd.test.", _) => alias("*.zone.test."),
                    (below, _) if below.ends_with(".wild.zone.test.") => alias("balancer.test."),
                    ("txt.deep.zone.test.", RecordType::TXT) => {
                        let values = ["another's", if has_record.load(Relaxed) { "ours" } else { "old" }];
                        values
                            .map(|value| {
                                RData::TXT(rdata::TXT::try_new([value.as_bytes()].into_iter()).unwrap())
                            })
                            .into()
                    }
                    _ => Vec::new(),
                };
                message.add_answers(
                    data.into_iter().map(|data| rr::Record::from_rdata(asked.name().clone(), 3600, data)),
                );
                socket.send_to(&message.to_vec().unwrap(), peer).await.unwrap();
            }
        });
        address
    }

    #[tokio::test]
    async fn a_delegation_is_followed_and_a_wildcard_a_loop_or_an_odd_name_is_not() {
        let lookup = Lookup::new(&[server(([127, 0, 0, 1], 0).into(), Arc::default()).await]).unwrap();
        assert_eq!(lookup.place("a.test").await.unwrap(), "txt.deep.zone.test.");
        assert_eq!(lookup.place("b.test").await.unwrap(), "_acme-challenge.b.test.");
        assert_eq!(lookup.place("wild.zone.test").await.unwrap(), "_acme-challenge.wild.zone.test.");
        assert!(lookup.place("loop.test").await.unwrap_err().message().contains("too long"));
        assert!(lookup.place("odd.test").await.unwrap_err().message().contains("not a plain name"));
    }

    #[tokio::test]
    async fn a_secondary_that_lags_is_waited_for() {
        let (primary, is_current) =
            (server(([127, 0, 0, 1], 0).into(), Arc::new(true.into())).await, Arc::<AtomicBool>::default());
        server(([127, 0, 0, 2], primary.port()).into(), is_current.clone()).await;
        let lookup = Lookup { resolver: asking(&[primary]).unwrap(), servers: Err(primary.port()) };
        let records = [Record { name: "txt.deep.zone.test.".into(), value: "ours".into() }];
        let fault = lookup.await_all(&records, Duration::ZERO).await.unwrap_err();
        assert!(fault.message().contains("is not at 2.zone.test."), "{fault}");
        let (outcome, ()) = tokio::join!(lookup.await_all(&records, 20 * SECOND), async {
            sleep(SECOND / 2).await;
            is_current.store(true, Relaxed);
        });
        outcome.unwrap();
    }
}
