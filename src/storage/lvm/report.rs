//! Reads a volume group and all its LVs with one command.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use serde::{Deserialize, Deserializer};

use super::executor::Lvm;
use crate::{host::error::HostError, model::size::Bytes, storage::error::Result};

/// The columns of each table. `fullreport` always prints five tables, so the unused one gets a single column.
const COLUMNS: [(&str, &str); 5] = [
    ("vg", "vg_uuid,vg_tags,vg_extent_size,vg_size,vg_free,vg_missing_pv_count,vg_mda_size,vg_mda_free"),
    (
        "lv",
        "lv_name,lv_uuid,lv_attr,lv_layout,lv_size,pool_lv,data_percent,metadata_percent,lv_metadata_size,lv_when_full,lv_tags",
    ),
    ("pv", "pv_name,pv_free,pv_attr"),
    ("seg", "lv_name,chunk_size"),
    ("pvseg", "pvseg_start"),
];

#[derive(Debug, Deserialize)]
pub struct Report {
    #[serde(rename = "vg_uuid")]
    pub uuid: String,
    #[serde(rename = "vg_tags")]
    pub tags: String,
    #[serde(rename = "vg_extent_size", deserialize_with = "parsed")]
    pub extent: Bytes,
    #[serde(rename = "vg_size", deserialize_with = "parsed")]
    pub size: Bytes,
    #[serde(rename = "vg_free", deserialize_with = "parsed")]
    pub free: Bytes,
    #[serde(rename = "vg_missing_pv_count", deserialize_with = "parsed")]
    pub missing_disks: u32,
    /// The size of the smallest metadata area, and by how much the metadata can still grow.
    #[serde(rename = "vg_mda_size", deserialize_with = "parsed")]
    pub metadata_area: Bytes,
    #[serde(rename = "vg_mda_free", deserialize_with = "parsed")]
    pub metadata_free: Bytes,
    #[serde(skip)]
    pub volumes: Vec<Volume>,
    /// The free space of each disk that LVM may allocate from.
    #[serde(skip)]
    pub free_on_disks: Vec<Bytes>,
    #[serde(skip)]
    pub disks: Vec<PathBuf>,
    #[serde(skip)]
    segments: Vec<Segment>,
}

#[derive(Debug, Deserialize)]
struct Segment {
    lv_name: String,
    #[serde(deserialize_with = "optional")]
    chunk_size: Bytes,
}

#[derive(Debug, Deserialize)]
pub struct Volume {
    #[serde(rename = "lv_name")]
    pub name: String,
    #[serde(rename = "lv_uuid")]
    pub uuid: String,
    #[serde(rename = "lv_attr")]
    attributes: String,
    #[serde(rename = "lv_layout")]
    layout: String,
    #[serde(rename = "lv_size", deserialize_with = "parsed")]
    pub size: Bytes,
    #[serde(rename = "pool_lv")]
    pub pool: String,
    #[serde(deserialize_with = "optional")]
    pub data_percent: f64,
    #[serde(deserialize_with = "optional")]
    pub metadata_percent: f64,
    #[serde(rename = "lv_metadata_size", deserialize_with = "optional")]
    pub metadata_size: Bytes,
    #[serde(rename = "lv_when_full", default)]
    when_full: String,
    #[serde(rename = "lv_tags")]
    pub tags: String,
}

impl Report {
    /// Reads the group. Returns `None` only if LVM says that there is no such group.
    pub async fn read(lvm: &Lvm, name: &str) -> Result<Option<Self>> {
        lvm.hide_tenants_disks().await?;
        let tables = COLUMNS.into_iter().flat_map(|(table, columns)| ["--configreport", table, "--options", columns]);
        let command = lvm.command("fullreport").args(["--reportformat", "json", "--units", "b", "--nosuffix"]);
        match command.args(tables).arg(name).query().await {
            Err(HostError::Command { output, .. })
                if output.contains(&format!("Volume group \"{name}\" not found")) =>
            {
                Ok(None)
            }
            output => Self::parse(&output?).map(Some),
        }
    }

    fn parse(output: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Output {
            report: [Tables; 1],
        }
        #[derive(Deserialize)]
        struct Tables {
            vg: [Report; 1],
            lv: Vec<Volume>,
            pv: Vec<Disk>,
            #[serde(default)]
            seg: Vec<Segment>,
        }
        #[derive(Deserialize)]
        #[expect(clippy::struct_field_names, reason = "they are LVM's")]
        struct Disk {
            #[serde(deserialize_with = "parsed")]
            pv_free: Bytes,
            pv_attr: String,
            pv_name: PathBuf,
        }
        // LVM prints notices on standard output too, even between the lines of its JSON.
        let is_json = |line: &&str| line.trim_start().starts_with(['{', '}', '[', ']', '"', ',']);
        let json: String = output.lines().filter(is_json).collect();
        let Output { report: [Tables { vg: [group], lv, pv, seg }] } =
            serde_json::from_str(&json).map_err(|problem| HostError::unreadable("LVM's report", problem))?;
        let free_on_disks = pv.iter().filter(|disk| disk.pv_attr.starts_with("a-")).map(|disk| disk.pv_free).collect();
        let disks = pv.into_iter().map(|disk| disk.pv_name).collect();
        Ok(Self { volumes: lv, free_on_disks, disks, segments: seg, ..group })
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }

    /// The unit in which a thin pool gives out space.
    pub fn chunk_size(&self, pool: &str) -> Option<Bytes> {
        self.segments
            .iter()
            .find(|segment| segment.lv_name == pool)
            .map(|pool| pool.chunk_size)
            .filter(|size| size.0 > 0)
    }

    /// The sizes of a thin pool's volumes, whoever made them.
    pub fn thin_sizes(&self, pool: &str) -> impl Iterator<Item = Bytes> {
        self.volumes.iter().filter(move |lv| lv.pool == pool).map(|lv| lv.size)
    }
}

impl Volume {
    pub fn is_thin_pool(&self) -> bool {
        self.attribute(0) == Some('t')
    }

    /// Whether this is an ordinary volume, rather than a pool, a cache or a copy-on-write snapshot.
    pub fn holds_data(&self) -> bool {
        matches!(self.attribute(0), Some('-' | 'o' | 'r' | 'R' | 'm' | 'V'))
    }

    pub fn is_raid(&self) -> bool {
        self.layout.starts_with("raid")
    }

    /// Whether a part of the LV lies on a missing disk.
    pub fn is_partial(&self) -> bool {
        self.attribute(8) == Some('p')
    }

    pub fn is_origin(&self) -> bool {
        matches!(self.attribute(0), Some('o' | 'O'))
    }

    pub fn is_invalid_snapshot(&self) -> bool {
        matches!(self.attribute(4), Some('I' | 'S'))
    }

    pub fn is_active(&self) -> bool {
        self.attribute(4) != Some('-')
    }

    pub fn is_suspended(&self) -> bool {
        self.attribute(4) == Some('s')
    }

    pub fn is_open(&self) -> bool {
        self.attribute(5) == Some('o')
    }

    pub fn zeroes_new_chunks(&self) -> bool {
        self.attribute(7) == Some('z')
    }

    /// Whether writes to this thin pool fail at once when it is full, instead of waiting for it to grow.
    pub fn fails_when_full(&self) -> bool {
        self.when_full == "error"
    }

    /// Whether this thin pool has failed, is out of data space, or has read-only metadata.
    pub fn has_failed(&self) -> bool {
        matches!(self.attribute(8), Some('F' | 'D' | 'M'))
    }

    fn attribute(&self, position: usize) -> Option<char> {
        self.attributes.chars().nth(position)
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

/// Parses a figure that is empty for an inactive LV, or for a kind of LV that has no such figure.
fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display> + Default>(deserializer: D) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.is_empty() { Ok(T::default()) } else { text.parse().map_err(serde::de::Error::custom) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = r#"  WARNING: something harmless
  {
      "report": [
          {
              "vg": [
                  {"vg_uuid":"u", "vg_tags":"", "vg_extent_size":"4194304", "vg_size":"16777216", "vg_free":"8388608", "vg_missing_pv_count":"0",
                   "vg_mda_size":"1044480", "vg_mda_free":"520192"}
              ]
              ,
  "pv": [{"pv_name":"/dev/a", "pv_free":"8388608", "pv_attr":"a--"}],
  Retrying a lock.
              "lv": [
                  {"lv_name":"pool", "lv_uuid":"p",  "lv_attr":"twi-aotzD-", "lv_layout":"thin,pool", "lv_size":"4194304", "pool_lv":"", "data_percent":"100.00", "metadata_percent":"", "lv_metadata_size":"", "lv_tags":""}
              ]
          }
      ]
  }"#;

    #[test]
    fn notices_around_and_inside_the_report_are_passed_over() {
        let group = Report::parse(REPORT).unwrap();
        let pool = group.volume("pool").unwrap();
        assert_eq!((group.extent, group.free, pool.size), (Bytes::mib(4), Bytes::mib(8), Bytes::mib(4)));
        assert!(pool.is_thin_pool() && pool.zeroes_new_chunks() && pool.has_failed());
    }

    #[test]
    fn unreadable_output_is_never_an_empty_group() {
        for output in ["", r#"{"report": []}"#, &REPORT[..300], &REPORT.replace("\"lv\"", "\"other\"")] {
            assert!(Report::parse(output).is_err(), "{output}");
        }
    }
}
