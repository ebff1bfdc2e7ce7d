//! Which of a listener's backends a connection tries next.

use std::collections::HashSet;

use handclasp::Backend;
use handclasp::config::BackendAddress;

/// The index of the backend to try after those `tried`, drawn by weight. There is none once all have been tried.
///
/// A `builtin:` backend gets its own share, and never another's retries. So the share of `builtin:refuse` is
/// refused, as the Gateway API wants for a reference that does not resolve.
pub fn next_backend(all: &[Backend], tried: &[usize]) -> Option<usize> {
    if tried.is_empty() {
        return draw(all, |_| true);
    }
    let tried = HashSet::<_>::from_iter(tried);
    draw(all, |index| !tried.contains(&index) && is_dialled(&all[index]))
}

/// Draws by weight among the backends whose index `is_eligible`, and gives the index. A weight of 0 is never drawn.
pub fn draw(all: &[Backend], mut is_eligible: impl FnMut(usize) -> bool) -> Option<usize> {
    // In one pass, since other threads may change who is eligible.
    let (mut total, mut drawn) = (0, None);
    for (index, backend) in all.iter().enumerate() {
        let weight = u64::from(backend.weight());
        if weight > 0 && is_eligible(index) {
            total += weight;
            if fastrand::u64(..total) < weight {
                drawn = Some(index);
            }
        }
    }
    drawn
}

/// Whether it has a socket to connect to, as no `builtin:` backend has.
pub fn is_dialled(backend: &Backend) -> bool {
    use BackendAddress::{AbsoluteDns, Dns, Ip, Unix};
    matches!(backend.address(), Ip(_) | Dns(..) | AbsoluteDns(..) | Unix(_))
}
