//! Cistern's dealings with Kubernetes' own objects.

mod agents;
mod claims;
mod guard;
mod node_loss;
pub mod orphans;
mod owners;
mod retire;
mod sweep;
mod tenure;
mod verdict;

pub use agents::{Agents, Search};
pub use claims::Claim;
pub use guard::LeakGuard;
pub use node_loss::{FINALIZER as NODE_FINALIZER, NodeLoss};
pub use owners::Owners;
pub use retire::Retirement;
pub use sweep::start_sweep;
pub use tenure::{is_retained, tenure_of};
