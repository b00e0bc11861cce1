//! Cistern's dealings with Kubernetes' own objects.

mod claims;
mod guard;
mod verdict;

pub use guard::LeakGuard;
