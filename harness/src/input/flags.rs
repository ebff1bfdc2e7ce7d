//! What the flags of the different sources share: their groups, their heading and a parser.

use handclasp::Diagnostic;

/// Parses a flag's value as the configuration file would.
pub(super) fn parsed<T: std::str::FromStr<Err = Diagnostic>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|fault: T::Err| format!("{}; {}", fault.message(), fault.remedy()))
}

pub(crate) const SOURCE: &str = "source";
/// The sources of Gateway API objects.
pub(crate) const OBJECTS: &str = "objects";
/// The flags that describe a port, which any other source does itself.
pub(crate) const ONE_PORT: [&str; 5] =
    ["listen", "cert_file", "key_file", "client_ca_file", "client_crl_file"];
pub(super) const HEADING: &str = "What to serve";
