//! What a replicated volume's devices and connections are called, and which volume one belongs to.

use crate::{host::device_mapper::Mapped, model::id::VolumeId};

/// The host's udev rules know this start.
const DEVICE_PREFIX: &str = "cistern-";
const SUBSYSTEM_PREFIX: &str = "nqn.2026-12.dev.cistern:";
const TOP: &str = "top";

pub fn device(volume: &VolumeId, part: &str) -> Mapped {
    Mapped(format!("{DEVICE_PREFIX}{volume}-{part}"))
}

/// The volume and the part that `device` has put together.
pub fn parse_device(name: &str) -> Option<(VolumeId, &str)> {
    let rest = name.strip_prefix(DEVICE_PREFIX)?;
    let (end, _) = rest.match_indices('-').nth(2)?;
    Some((VolumeId::parse(&rest[..end])?, &rest[end + 1..]))
}

/// The device that stays while arrays come and go beneath it.
pub fn top(volume: &VolumeId) -> Mapped {
    device(volume, TOP)
}

pub fn volume_of_top(name: &str) -> Option<VolumeId> {
    parse_device(name).filter(|(_, part)| *part == TOP).map(|(volume, _)| volume)
}

pub fn subsystem(volume: &VolumeId, link: &str) -> String {
    format!("{SUBSYSTEM_PREFIX}{volume}:{link}")
}

/// The link, if the subsystem is one of the volume's.
pub fn link_of<'a>(volume: &VolumeId, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(&subsystem(volume, ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn a_device_names_its_volume_and_an_encrypted_volumes_mapping_is_none_of_them() {
        let id = Record::example().id().clone();
        assert_eq!(parse_device(&device(&id, "00ff-outer").0), Some((id.clone(), "00ff-outer")));
        assert_eq!(volume_of_top(&top(&id).0), Some(id.clone()));
        assert_eq!(parse_device(&format!("cistern-{id}")), None);
    }
}
