//! Cistern's dealings with Kubernetes' own objects.

mod agents;
mod claims;
pub mod events;
mod guard;
mod lease;
mod node_loss;
pub mod orphans;
mod owners;
mod retire;
mod sweep;
mod tenure;
mod verdict;

pub use agents::{Agents, Search};
pub use claims::{Claim, claims_of};
pub use guard::LeakGuard;
pub use lease::Leadership;
pub use node_loss::{FINALIZER as NODE_FINALIZER, NodeLoss};
pub use owners::Owners;
pub use retire::Retirement;
pub use sweep::start_sweep;
pub use tenure::{is_retained, tenure_of};
