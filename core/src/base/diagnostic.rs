//! What loading a configuration has to say, and where it points.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// One finding about a configuration or a file that it names. Control characters in its text are escaped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    severity: Severity,
    code: &'static str,
    origin: Origin,
    port: Option<Box<str>>,
    message: Box<str>,
    remedy: Box<str>,
}

impl Diagnostic {
    /// Something that does not work as configured.
    pub fn error(code: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            code,
            origin: Origin::default(),
            port: None,
            message: printable(&message.into()).into(),
            remedy: printable(&remedy.into()).into(),
        }
    }

    /// Something that works, but probably not as meant.
    pub fn warning(code: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message, remedy) }
    }

    /// Something worth knowing that needs no action.
    pub fn note(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(code, message, "") }
    }

    /// Points the finding at a place.
    #[must_use]
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    /// Names the port that the finding concerns.
    #[must_use]
    pub fn on_port(mut self, port: &str) -> Self {
        self.port = Some(port.into());
        self
    }

    /// The same finding, where it stops nothing.
    pub(crate) fn into_warning(self) -> Self {
        Self::warning(self.code(), self.message(), self.remedy()).at(self.origin())
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// A stable `snake_case` name for the kind of finding. The wording of messages may change; this does not.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The file and line, where known.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The name of the port concerned, if only one is.
    pub fn port(&self) -> Option<&str> {
        self.port.as_deref()
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it. Empty for a note.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.severity.name())?;
        if self.origin.file.is_some() {
            write!(f, "{}: ", printable(&self.origin.to_string()))?;
        }
        if let Some(port) = &self.port {
            write!(f, "port {}: ", printable(port))?;
        }
        f.write_str(&self.message)?;
        match self.remedy.is_empty() {
            true => Ok(()),
            false => write!(f, "\n  remedy: {}", self.remedy),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// How much a [`Diagnostic`] matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// Needs no action.
    Note,
    /// Works, but probably not as meant.
    Warning,
    /// Does not work as configured.
    Error,
}

impl Severity {
    /// `note`, `warning` or `error`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

/// A place in a file. The default is nowhere, for a configuration built in code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    file: Option<Arc<Path>>,
    line: Option<usize>,
}

impl Origin {
    /// A whole file, or a label that stands for one.
    pub fn new(file: impl AsRef<Path>) -> Self {
        let file = if is_pem_text(file.as_ref()) { Path::new("<PEM text>") } else { file.as_ref() };
        Self { file: Some(file.into()), line: None }
    }

    /// The same file at `line`, counted from 1.
    #[must_use]
    pub fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    /// The file, if any.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The line, counted from 1, if known.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}", file.display()),
            (Some(file), None) => file.display().fmt(f),
            (None, _) => f.write_str("the configuration"),
        }
    }
}

/// Every finding of one load. As an error, it holds at least one of [`Severity::Error`].
///
/// ```
/// use handclasp::Engine;
/// use handclasp::config::{CertificateConfig, Config, PortConfig};
///
/// let port = PortConfig::named("https").certificate(CertificateConfig::combined("absent.pem"));
/// let found = Engine::new(Config::builder().port(port).build()?).unwrap_err();
/// assert!(found.has_errors() && found.to_string().contains("absent.pem"));
/// for each in found.iter() {
///     println!("{}: {}. {}", each.code(), each.message(), each.remedy());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Adds a finding.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// The findings, in the order in which they were made.
    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.0.iter()
    }

    /// Logs the errors and warnings that were not among those `before`, for a reload that no caller hears of.
    pub(crate) fn log_new(&self, before: &Self) {
        let known = HashSet::<_>::from_iter(before);
        for finding in self.iter().filter(|each| !known.contains(each)) {
            match finding.severity() {
                Severity::Error => tracing::error!(code = finding.code(), "{finding}"),
                Severity::Warning => tracing::warn!(code = finding.code(), "{finding}"),
                Severity::Note => {}
            }
        }
    }

    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any finding is an error.
    pub fn has_errors(&self) -> bool {
        self.iter().any(|found| found.severity == Severity::Error)
    }

    /// Drops repeats, such as one bad file that several listeners name.
    pub(crate) fn dedup(&mut self) {
        let mut seen = std::collections::HashSet::new();
        self.0.retain(|found| seen.insert(found.clone()));
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(found: I) -> Self {
        Self(Vec::from_iter(found))
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, found: I) {
        self.0.extend(found);
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Diagnostics {
    type Item = &'a Diagnostic;
    type IntoIter = std::slice::Iter<'a, Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, found) in self.iter().enumerate() {
            write!(f, "{}{found}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

// `main` and `unwrap` print errors with Debug, and these are written to be read.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostics {}

/// Names come from files that tenants may write, and must not start a line of their own or drive a terminal.
fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut out, letter| {
        match letter.is_control() {
            true => out.extend(letter.escape_debug()),
            false => out.push(letter),
        }
        out
    })
}

/// Whether a file's content, plain or in base64, stands where its path belongs. It may be a key, so it is never shown.
pub(crate) fn is_pem_text(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains("-----BEGIN ") || text.contains("LS0tLS1CRUdJTi"))
}

/// The known name closest to a misspelt one, if any is close.
pub(crate) fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_ascii_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&given, &name.to_ascii_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.7)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

/// The error for a name that is not among `known`, with the nearest one that is.
pub(crate) fn unknown_name<'a>(
    code: &'static str,
    what: &str,
    given: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Diagnostic {
    let known = Vec::from_iter(known);
    let remedy = match nearest(given, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`? The choices are {}", known.join(", ")),
        None => format!("use one of {}", known.join(", ")),
    };
    Diagnostic::error(code, format!("there is no {what} `{}`", given.escape_debug()), remedy)
}
