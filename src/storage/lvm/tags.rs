//! A label as LV tags, each `cistern1/<key>=<value>`. The digit is the format's version.

use crate::{
    model::{
        capability::Content,
        claim::{ClaimRef, Tenure, Terms},
        id::VolumeId,
        label::{Label, Stamp},
        record::{
            identity::{Group, Identity},
            placement::Storage,
        },
        settings::Settings,
        size::Bytes,
    },
    storage::pool_status::StoredVolume,
};

const PREFIX: &str = "cistern1/";
pub const INSTALLATION: &str = "installation";
const NONCE: &str = "nonce";
const CLUSTER: &str = "cluster";
const REOPENED: &str = "reopened";
pub const USED: &str = "cistern1/used=true";
const RETAIN: &str = "cistern1/retain=true";
const REBOUND: &str = "cistern1/rebound=true";
pub const UNFINISHED: &str = "cistern1/unfinished=true";
/// Tags an LV that is no volume any more, and is to be wiped and removed.
pub const WIPE: &str = "cistern1/wipe=true";
/// On such an LV, how many bytes from its start have been zeroed.
pub const WIPED: &str = "wiped";
/// On such an LV, the nonce of a format mark which said that it holds nothing.
const BLANK: &str = "blank";
/// On a thin snapshot, how many bytes it maps.
pub const HOLDS: &str = "holds";
/// Tags a volume group from just before it gains a disk until that disk has been put to use.
pub const NEW_DISK: &str = "cistern1/new-disk=true";

pub fn encode(label: &Label) -> Vec<String> {
    let Identity { volume_id: _, volume_name, claim, terms, source, group, settings } = &label.identity;
    let mut pairs =
        vec![(INSTALLATION, label.installation.clone()), (NONCE, label.nonce.clone()), ("name", volume_name.clone())];
    if let Storage::Local { content, .. } = &label.storage {
        pairs.push(("content", content.to_string()));
    }
    pairs.extend(claim.as_ref().map(|claim| ("claim", format!("{claim}/{}", claim.uid))));
    pairs.extend(source.as_ref().map(|source| ("source", source.to_string())));
    pairs.extend(group.as_ref().map(|group| ("group", format!("{}/{}", group.id, group.members))));
    pairs.extend(terms.storage_class.clone().map(|class| ("class", class)));
    pairs.extend(terms.attributes_class.clone().map(|class| ("attributes", class)));
    pairs.extend((!terms.access_modes.is_empty()).then(|| ("modes", terms.access_modes.join("/"))));
    pairs.extend((!settings.is_plain()).then(|| ("settings", serde_json::json!(settings).to_string())));
    pairs.push(("made", label.made_at.to_string()));
    let tags = pairs.into_iter().map(|(key, value)| format!("{PREFIX}{key}={}", escape(&value)));
    let flags = of_tenure(label.tenure).into_iter().chain([(UNFINISHED, label.unfinished)]);
    let stamp = Stamp { cluster: label.cluster.clone(), used: label.used, reopened_at: label.reopened_at };
    tags.chain(flags.filter(|(_, set)| *set).map(|(tag, _)| tag.into())).chain(of_stamp(&stamp)).collect()
}

pub fn of_stamp(stamp: &Stamp) -> Vec<String> {
    let cluster = stamp.cluster.as_ref().map(|uid| format!("{PREFIX}{CLUSTER}={}", escape(uid)));
    let reopened = stamp.reopened_at.map(|time| format!("{PREFIX}{REOPENED}={time}"));
    [cluster, reopened, stamp.used.then(|| USED.into())].into_iter().flatten().collect()
}

/// The existing `tags` that have the key of one of the `new` tags, and another value.
fn replaced_by<'a>(tags: &'a str, new: &[String]) -> Vec<&'a str> {
    let key = |tag: &str| tag.split_once('=').map(|(key, _)| key.to_owned());
    tags.split(',').filter(|old| new.iter().any(|new| new != old && key(new) == key(old))).collect()
}

pub fn stored(size: Bytes, tags: &str) -> StoredVolume {
    StoredVolume {
        size,
        occupied: None,
        nonce: value(tags, NONCE).unwrap_or_default().into(),
        unfinished: has(tags, UNFINISHED),
        used: has(tags, USED),
        reopened_at: reopened_at(tags),
    }
}

fn reopened_at(tags: &str) -> Option<i64> {
    value(tags, REOPENED)?.parse().ok()
}

/// Each tenure tag, and whether the LV is to have it.
pub fn of_tenure(tenure: Tenure) -> [(&'static str, bool); 2] {
    [(RETAIN, tenure.retain), (REBOUND, tenure.rebound)]
}

/// Reads an LV's label. `None` unless the LV is a volume or snapshot of Cistern's.
pub fn decode(name: &str, tags: &str) -> Option<Label> {
    let text = |key| value(tags, key).and_then(unescape);
    let content = match text("content")?.as_str() {
        "block" => Content::Block,
        filesystem => Content::filesystem(filesystem).ok()?,
    };
    let claim = text("claim").and_then(|claim| match claim.split('/').collect::<Vec<_>>()[..] {
        [namespace, name, uid] => Some(ClaimRef { namespace: namespace.into(), name: name.into(), uid: uid.into() }),
        _ => None,
    });
    let group = text("group").and_then(|group| {
        let (id, members) = group.split_once('/')?;
        Some(Group { id: id.into(), members: members.parse().ok()? })
    });
    let access_modes = text("modes").map(|modes| modes.split('/').map(String::from).collect()).unwrap_or_default();
    Some(Label {
        installation: text(INSTALLATION)?,
        cluster: text(CLUSTER),
        storage: Storage::Local { pool: None, content },
        identity: Identity {
            volume_id: VolumeId::parse(name).filter(VolumeId::is_local)?,
            volume_name: text("name")?,
            claim,
            terms: Terms { storage_class: text("class"), attributes_class: text("attributes"), access_modes },
            source: text("source").as_deref().and_then(VolumeId::parse),
            group,
            // Settings that cannot be read may have said that the volume is encrypted.
            settings: match value(tags, "settings") {
                Some(json) => serde_json::from_str(&unescape(json)?).ok()?,
                None => Settings::default(),
            },
        },
        made_at: text("made").and_then(|seconds| seconds.parse().ok()).unwrap_or_default(),
        size: None,
        tenure: Tenure { retain: has(tags, RETAIN), rebound: has(tags, REBOUND) },
        unfinished: has(tags, UNFINISHED),
        used: has(tags, USED),
        reopened_at: reopened_at(tags),
        nonce: text(NONCE)?,
    })
}

/// The arguments of `lvchange` that turn a volume into an LV to wipe. Without its content, no release reads its tags as
/// a label.
pub fn to_wipe(blank_nonce: Option<&str>) -> Vec<String> {
    let contents = [Content::Block, Content::Ext4, Content::Xfs, Content::Btrfs];
    let dropped = contents.map(|content| ["--deltag".into(), format!("{PREFIX}content={content}")]);
    let added = [WIPE.into()].into_iter().chain(blank_nonce.map(|nonce| format!("{PREFIX}{BLANK}={}", escape(nonce))));
    dropped.into_iter().chain(added.map(|tag| ["--addtag".into(), tag])).flatten().collect()
}

pub fn is_deleted(tags: &str) -> bool {
    has(tags, WIPE)
}

/// Whether a deleted LV's mark and label agree that no pod has had it.
pub fn was_blank(tags: &str) -> bool {
    !has(tags, USED) && value(tags, BLANK).is_some_and(|nonce| Some(nonce) == value(tags, NONCE))
}

pub fn size(tags: &str, key: &str) -> Option<Bytes> {
    value(tags, key)?.parse().ok().map(Bytes)
}

pub fn of_size(key: &str, size: Bytes) -> String {
    format!("{PREFIX}{key}={}", size.0)
}

/// The arguments of `lvchange` that add the `new` tags, in place of those among `tags` that have their keys.
pub fn to_set(tags: &str, new: &[String]) -> Vec<String> {
    let dropped = replaced_by(tags, new).into_iter().map(|tag| ["--deltag", tag]);
    dropped.chain(new.iter().map(|tag| ["--addtag", tag])).flatten().map(String::from).collect()
}

/// The version of a label that a newer Cistern has written.
pub fn newer_version(tags: &str) -> Option<u32> {
    let version = |tag: &str| tag.strip_prefix("cistern")?.split_once('/')?.0.parse().ok();
    tags.split(',').filter_map(version).find(|version| *version > 1)
}

pub fn is_cisterns(tag: &str) -> bool {
    tag.starts_with(PREFIX)
}

pub fn has(tags: &str, wanted: &str) -> bool {
    tags.split(',').any(|tag| tag == wanted)
}

/// The installation's tag, which is the only one on a temporary LV or a new volume group.
pub fn installation(name: &str) -> String {
    format!("{PREFIX}{INSTALLATION}={name}")
}

/// The raw value of `key` in LVM's comma-separated list of tags.
pub fn value<'a>(tags: &'a str, key: &str) -> Option<&'a str> {
    tags.split(',').find_map(|tag| tag.strip_prefix(PREFIX)?.strip_prefix(key)?.strip_prefix('='))
}

/// Tags allow few characters, so any other byte becomes `+` and two hex digits.
fn escape(text: &str) -> String {
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"._-/".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("+{byte:02x}")
        }
    };
    text.bytes().map(escaped).collect()
}

fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('+');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(plain.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn version_1_tags_keep_their_form_and_a_name_cannot_forge_one() {
        let record = Record::example().with(|record| record.identity.volume_name = "a,cistern1/nonce=x".into());
        let tags = encode(&Label::new("default", &record, "00ff", 7)).join(",");
        assert_eq!(
            tags,
            "cistern1/installation=default,cistern1/nonce=00ff,cistern1/name=a+2ccistern1/nonce+3dx,\
             cistern1/content=ext4,cistern1/claim=team/db/0c5f1f0e-8a55-4b0b-9d39-6f3d1c1f7a10,cistern1/made=7"
        );
        assert_eq!((value(&tags, NONCE), value(&tags, INSTALLATION)), (Some("00ff"), Some("default")));
        assert_eq!(value("cistern2/nonce=1,other", NONCE), None);
    }

    #[test]
    fn the_sample_tags_read_back_whole() {
        for line in include_str!("../../../tests/formats/v1/lvm-tags.txt").lines() {
            let (name, tags) = line.split_once(' ').unwrap();
            let mut again = encode(&decode(name, tags).unwrap());
            again.sort();
            assert_eq!(again.join(","), tags);
        }
    }

    #[test]
    fn garbled_settings_are_not_read_as_those_of_a_plain_volume() {
        let record = Record::example().with(|record| record.identity.settings.encryption = Some(Box::default()));
        let (name, tags) = (record.id().to_string(), encode(&Label::new("default", &record, "00ff", 7)).join(","));
        assert_eq!(decode(&name, &tags).unwrap().identity, record.identity);
        assert_eq!(decode(&name, &tags.replace("headerSize", "header")), None);
    }

    #[test]
    fn a_stamp_replaces_only_the_values_that_it_gives() {
        let new = of_stamp(&Stamp { cluster: Some("b".into()), used: true, reopened_at: None });
        let old = "mine,cistern1/cluster=a,cistern1/used=true,cistern1/reopened=1";
        assert_eq!(replaced_by(old, &new), ["cistern1/cluster=a"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_label_is_read_back_whole_from_its_tags(name in ".{1,40}", class in "[a-z.-]{1,20}", flags: [bool; 4], members: u8, reopened_at: Option<i64>) {
            let identity = Identity {
                volume_name: name,
                terms: Terms { attributes_class: Some("slow".into()), storage_class: Some(class), access_modes: vec!["ReadWriteOnce".into(), "ReadOnlyMany".into()] },
                source: Some(Record::example().id().clone()),
                group: Some(Group { id: "group1-ab".into(), members }),
                ..Record::example().identity
            };
            let label = Label {
                identity,
                storage: Storage::Local { pool: None, content: Content::Block },
                tenure: Tenure { retain: flags[0], rebound: flags[1] },
                unfinished: flags[2],
                used: flags[3],
                reopened_at,
                cluster: Some("a b".into()),
                ..Label::new("default", &Record::example(), "00ff", 7)
            };
            let (name, tags) = (label.id().to_string(), encode(&label).join(","));
            assert_eq!(decode(&format!("{name}-cut"), &tags), None);
            assert_eq!(decode(&name, &tags), Some(label));
        }
    }
}
