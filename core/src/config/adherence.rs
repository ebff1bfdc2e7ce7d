/// How a port stands to the [`ClusterProfile`](super::ClusterProfile).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Adherence {
    /// The cluster profile is the port's profile.
    Follows,
    /// The port has a profile of its own.
    Overridden,
    /// The cluster does not ask for adherence, so the configuration's own settings stay.
    Legacy,
}

impl Adherence {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Follows => "follows",
            Self::Overridden => "overridden",
            Self::Legacy => "legacy",
        }
    }
}
