//! Turns the fields of a request into checked types.

use std::path::{Component, PathBuf};

use super::wire::{
    self,
    volume_capability::{AccessType, access_mode::Mode},
};
use crate::{
    controller::provision::{placement::Requirement, request::Source},
    model::{
        capability::{Access, Capability, Sharing},
        error::{ModelError, Result},
        mount_options::MountOptions,
        size_range::SizeRange,
    },
};

const MAX_NAME_BYTES: usize = 128;
/// More than CSI's 128, because the handles of hand-written NFS volumes often hold a whole path.
const MAX_ID_BYTES: usize = 1024;
const MAX_PATH_BYTES: usize = 4095;

pub fn name(text: &str) -> Result<String> {
    text_field("name", text, MAX_NAME_BYTES)
}

pub fn volume_id(text: &str) -> Result<String> {
    id("volume_id", text)
}

pub fn id(field: &'static str, text: &str) -> Result<String> {
    text_field(field, text, MAX_ID_BYTES)
}

pub fn source(source: Option<&wire::VolumeContentSource>) -> Result<Option<Source>> {
    use wire::volume_content_source::Type;
    let Some(source) = source else { return Ok(None) };
    Ok(Some(
        match source.r#type.as_ref().ok_or(ModelError::Missing("in volume_content_source, a snapshot or a volume"))? {
            Type::Snapshot(snapshot) => Source::Snapshot(id("snapshot_id", &snapshot.snapshot_id)?),
            Type::Volume(volume) => Source::Volume(volume_id(&volume.volume_id)?),
        },
    ))
}

/// Accepts any path, for calls in which an unknown path means "not found" rather than "invalid".
pub fn any_path(field: &'static str, text: &str) -> Result<PathBuf> {
    text_field(field, text, MAX_PATH_BYTES).map(PathBuf::from)
}

pub fn mount_point(field: &'static str, text: &str) -> Result<PathBuf> {
    let path = any_path(field, text)?;
    if !path.is_absolute() || path.file_name().is_none() || path.components().any(|part| part == Component::ParentDir) {
        return Err(ModelError::invalid(field, format!("{text:?} must be an absolute path below /, without '..'")));
    }
    Ok(path)
}

fn text_field(field: &'static str, text: &str, max_bytes: usize) -> Result<String> {
    if text.is_empty() {
        Err(ModelError::Missing(field))
    } else if text.len() > max_bytes {
        Err(ModelError::invalid(field, format!("it is longer than {max_bytes} bytes")))
    } else if text.contains(|c: char| c.is_control() && !"\t\n\r".contains(c)) {
        Err(ModelError::invalid(field, "it holds a control character"))
    } else {
        Ok(text.into())
    }
}

pub fn size(range: Option<&wire::CapacityRange>) -> Result<SizeRange> {
    range.map_or_else(|| Ok(SizeRange::default()), |range| SizeRange::new(range.required_bytes, range.limit_bytes))
}

pub fn requirement(requirement: Option<&wire::TopologyRequirement>) -> Requirement {
    let segments = |list: &[wire::Topology]| list.iter().map(|topology| topology.segments.clone()).collect();
    requirement.map_or_else(Requirement::default, |requirement| Requirement {
        requisite: segments(&requirement.requisite),
        preferred: segments(&requirement.preferred),
    })
}

pub fn capabilities(list: &[wire::VolumeCapability]) -> Result<Vec<Capability>> {
    if list.is_empty() {
        return Err(ModelError::Missing("volume_capabilities"));
    }
    list.iter().map(Some).map(capability).collect()
}

pub fn capability(capability: Option<&wire::VolumeCapability>) -> Result<Capability> {
    let capability = capability.ok_or(ModelError::Missing("volume_capability"))?;
    let (sharing, read_only) = match capability.access_mode.map_or(Mode::Unknown, |access| access.mode()) {
        Mode::Unknown => return Err(ModelError::Missing("a known access_mode")),
        // Pods on one node share a ReadWriteOnce volume, and older callers send this mode for it.
        Mode::SingleNodeWriter | Mode::SingleNodeMultiWriter => (Sharing::OneNode, false),
        Mode::SingleNodeSingleWriter => (Sharing::OneTarget, false),
        Mode::SingleNodeReaderOnly => (Sharing::OneNode, true),
        Mode::MultiNodeReaderOnly => (Sharing::ManyNodes, true),
        Mode::MultiNodeMultiWriter | Mode::MultiNodeSingleWriter => (Sharing::ManyNodes, false),
    };
    let access = match capability.access_type.as_ref().ok_or(ModelError::Missing("an access type, block or mount,"))? {
        AccessType::Block(_) => Access::Block,
        AccessType::Mount(mount) => Access::Mount {
            fs_type: (!mount.fs_type.is_empty()).then(|| mount.fs_type.clone()),
            options: MountOptions::parse(&mount.mount_flags)?,
            group: group(&mount.volume_mount_group)?,
        },
    };
    Ok(Capability { access, sharing, read_only })
}

fn group(text: &str) -> Result<Option<u32>> {
    match text.parse() {
        _ if text.is_empty() => Ok(None),
        // To the kernel, all ones means "leave the group alone".
        Ok(group) if group != u32::MAX => Ok(Some(group)),
        _ => Err(ModelError::invalid("volume_mount_group", format!("{text:?} is not a numeric group id"))),
    }
}
