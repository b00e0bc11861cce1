//! Turns a leg back into a plain volume, so that its pool can remove it.

use super::leg::LocalLeg;
use crate::{
    model::{error::ModelError, id::VolumeId},
    storage::{error::Result, pool::Pool},
    work::tasks::blocking,
};

pub async fn release_leg(pool: &dyn Pool, id: &VolumeId) -> Result<()> {
    if !pool.has_leg_metadata(id).await? {
        return Ok(());
    }
    let leg = LocalLeg(id.clone());
    if !blocking(move || leg.close()).await? {
        return Err(ModelError::Waiting(format!("the array of {id} to let go of its leg")).into());
    }
    pool.remove_leg_metadata(id).await
}
