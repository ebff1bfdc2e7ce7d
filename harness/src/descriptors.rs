//! The process's limit on open files.

/// Raises this process's descriptor limit as far as it may, and returns the limit.
#[cfg_attr(not(feature = "unstable-internals"), allow(unreachable_pub, reason = "`load` exports it"))]
pub fn raise_descriptor_limit() -> u64 {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let maximum = getrlimit(Resource::Nofile).maximum;
        // A refusal leaves the old limit, which is what we then report.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }
    #[cfg(not(unix))]
    u64::MAX
}
