use std::fmt;

/// A fault in the flags that clap cannot see. It ends the process with the code that clap would.
#[derive(Debug)]
pub(crate) struct Usage(String);

impl Usage {
    pub(crate) const EXIT_CODE: u8 = 2;

    pub(crate) fn new(fault: impl fmt::Display) -> Self {
        Self(format!("{fault:#}"))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}
