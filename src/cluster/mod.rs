//! Cistern's dealings with Kubernetes' own objects.

mod agents;
mod claims;
pub mod events;
mod grants;
mod guard;
mod index;
mod lease;
mod node_loss;
pub mod orphans;
mod owners;
pub mod pods;
mod pool_events;
mod retire;
mod schedules;
mod sweep;
mod tenants;
mod tenure;
mod uninstall;
mod verdict;

pub use agents::{Agents, Search};
pub use claims::{Claim, Claims, SELECTED_NODE, bound_claim};
pub use guard::LeakGuard;
pub use lease::Leadership;
pub use node_loss::{FINALIZER as NODE_FINALIZER, NodeLoss};
pub use owners::Owners;
pub use pool_events::start_pool_events;
pub use retire::Retirement;
pub use schedules::{Schedules, snapshot_resource};
pub use sweep::start_sweep;
pub use tenants::{Tenants, volumes_on};
pub use tenure::{is_retained, tenure_of};
pub use uninstall::Uninstall;
