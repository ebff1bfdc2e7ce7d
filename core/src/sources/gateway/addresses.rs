//! `spec.addresses`: a Gateway is served where it asks to be, or nowhere.

use std::net::IpAddr;

use serde_json::json;

use super::Options;
use super::cluster::Cluster;
use super::status::Fault;
use crate::Diagnostic;
use crate::sources::tree::Field;

/// The addresses that the Gateway's ports listen on.
pub(super) fn read<'a>(
    cluster: &Cluster<'a>,
    spec: Field<'a>,
    options: &Options,
) -> Result<Vec<IpAddr>, Fault> {
    // They might ask for something stricter than what would be served without them.
    if let Some(parameters) = spec.at("infrastructure.parametersRef") {
        let cause = Diagnostic::error(
            "invalid_value",
            "it takes no parameters",
            "remove `infrastructure.parametersRef`",
        );
        return Err(Fault { reason: REFUSALS[1], cause: cause.at(&parameters.origin()) });
    }
    let mut own = Vec::new();
    // A misspelt key has been reported, and must not put the Gateway on every address meanwhile.
    let misspelt = || spec.entries().find(|field| field.misspells("addresses"));
    for entry in spec.at("addresses").or_else(misspelt).into_iter().flat_map(Field::items) {
        let fault = |reason, message: String, remedy: &str| Fault {
            reason,
            cause: Diagnostic::error("address_not_usable", message, remedy).at(&entry.origin()),
        };
        let read = |entry: Field<'a>| {
            (entry.only(&["type", "value"]).text_at("type").unwrap_or(IP), entry.text_at("value"))
        };
        let (kind, value) = entry
            .checked(read)
            .map_err(|errors| fault(UNSUPPORTED_ADDRESS, errors[0].message().into(), errors[0].remedy()))?;
        let published = cluster.addresses(options);
        if kind != IP && (kind != "Hostname" || published.is_none()) {
            let message = format!("an address of type `{}` is not supported", kind.escape_debug());
            return Err(fault(UNSUPPORTED_ADDRESS, message, "use `type: IPAddress`, or remove it"));
        }
        // With no value, it asks for any address of that type.
        let Some(value) = value.filter(|value| !value.is_empty()) else { continue };
        let ip = value.parse().ok().filter(|_| kind == IP).map(|ip: IpAddr| ip.to_canonical());
        let shown = json!({"type": kind, "value": ip.map_or(value.into(), |ip| ip.to_string())});
        let (why, remedy) = match (published, ip) {
            (Some(all), _) if all.as_array().is_some_and(|all| all.contains(&shown)) => continue,
            (Some(_), _) => {
                ("the published Service does not have it", "give it to the Service, or remove it")
            }
            (None, None) => ("it is no IP address", "write it like 192.0.2.1"),
            (None, Some(ip)) if ip == options.bind.to_canonical() => continue,
            (None, Some(_)) if !options.bind.is_unspecified() => {
                ("--bind names another", "make the two the same, or remove one of them")
            }
            (None, Some(ip)) if ip.is_unspecified() => {
                ("it stands for every address", "set that with --bind")
            }
            (None, Some(ip)) => {
                own.push(ip);
                continue;
            }
        };
        let message = format!("the address `{}` cannot be used: {why}", value.escape_debug());
        return Err(fault("AddressNotUsable", message, remedy));
    }
    own.sort_unstable();
    own.dedup();
    Ok(if own.is_empty() { vec![options.bind] } else { own })
}

/// Whether the Gateway names an address, or says that it has none of its own.
pub(super) fn are_stated(spec: Field<'_>) -> bool {
    let has_value = |entry: Field<'_>| entry.text_at("value").is_some_and(|value| !value.is_empty());
    let read = |list: Field<'_>| list.items().next().is_none() || list.items().any(has_value);
    spec.at("addresses").is_some_and(|list| list.checked(read).unwrap_or(false))
}

/// The reasons that belong to `Accepted`. Any other belongs to `Programmed`.
pub(super) const REFUSALS: [&str; 2] = [UNSUPPORTED_ADDRESS, "InvalidParameters"];
const UNSUPPORTED_ADDRESS: &str = "UnsupportedAddress";
const IP: &str = "IPAddress";
