//! Reads a volume group and all its LVs with one command.

use std::{fmt::Display, str::FromStr};

use serde::{Deserialize, Deserializer};

use super::Lvm;
use crate::model::{
    error::{Error, Result},
    size::Bytes,
};

/// `fullreport` always prints five tables. The three that are of no use get one column each.
const COLUMNS: [(&str, &str); 5] = [
    ("vg", "vg_uuid,vg_extent_size,vg_free,vg_missing_pv_count"),
    ("lv", "lv_name,lv_attr,lv_size,pool_lv,data_percent,metadata_percent,lv_tags"),
    ("pv", "pv_name"),
    ("seg", "segtype"),
    ("pvseg", "pvseg_start"),
];

#[derive(Debug, Deserialize)]
pub struct Group {
    #[serde(rename = "vg_uuid")]
    pub uuid: String,
    #[serde(rename = "vg_extent_size", deserialize_with = "parsed")]
    pub extent: Bytes,
    #[serde(rename = "vg_free", deserialize_with = "parsed")]
    pub free: Bytes,
    #[serde(rename = "vg_missing_pv_count", deserialize_with = "parsed")]
    pub missing_disks: u32,
    #[serde(skip)]
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Deserialize)]
pub struct Volume {
    #[serde(rename = "lv_name")]
    pub name: String,
    #[serde(rename = "lv_attr")]
    attributes: String,
    #[serde(rename = "lv_size", deserialize_with = "parsed")]
    pub size: Bytes,
    #[serde(rename = "pool_lv")]
    pub pool: String,
    #[serde(deserialize_with = "percent")]
    pub data_percent: f64,
    #[serde(deserialize_with = "percent")]
    pub metadata_percent: f64,
    #[serde(rename = "lv_tags")]
    pub tags: String,
}

impl Group {
    pub async fn read(lvm: &Lvm, name: &str) -> Result<Self> {
        let tables = COLUMNS.into_iter().flat_map(|(table, columns)| ["--configreport", table, "--options", columns]);
        let command = lvm.command("fullreport").args(["--reportformat", "json", "--units", "b", "--nosuffix"]);
        match command.args(tables).arg(name).run().await {
            Err(Error::Command { program, status, output }) if output.contains("not found") => Err(Error::Command {
                program,
                status,
                output: format!("{output}; make it with `vgcreate {name} DISK`, or correct volumeGroup in the config"),
            }),
            output => Self::parse(&output?),
        }
    }

    fn parse(output: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Output {
            report: [Tables; 1],
        }
        #[derive(Deserialize)]
        struct Tables {
            vg: [Group; 1],
            lv: Vec<Volume>,
        }
        // LVM prints notices on standard output too, even between the lines of its JSON.
        let is_json = |line: &&str| line.trim_start().starts_with(['{', '}', '[', ']', '"', ',']);
        let json: String = output.lines().filter(is_json).collect();
        let Output { report: [Tables { vg: [group], lv }] } =
            serde_json::from_str(&json).map_err(|problem| Error::unreadable("LVM's report", problem))?;
        Ok(Self { volumes: lv, ..group })
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }
}

impl Volume {
    pub fn is_thin_pool(&self) -> bool {
        self.attribute(0) == Some('t')
    }

    pub fn zeroes_new_chunks(&self) -> bool {
        self.attribute(7) == Some('z')
    }

    /// For a thin pool: failed, out of data space, or with read-only metadata.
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

/// Empty for an LV that is inactive, or of a kind that has no such figure.
fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.is_empty() { Ok(0.0) } else { text.parse().map_err(serde::de::Error::custom) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = r#"  WARNING: something harmless
  {
      "report": [
          {
              "vg": [
                  {"vg_uuid":"u", "vg_extent_size":"4194304", "vg_free":"8388608", "vg_missing_pv_count":"0"}
              ]
              ,
  Retrying a lock.
              "lv": [
                  {"lv_name":"pool", "lv_attr":"twi-aotzD-", "lv_size":"4194304", "pool_lv":"", "data_percent":"100.00", "metadata_percent":"", "lv_tags":""}
              ]
          }
      ]
  }"#;

    #[test]
    fn notices_around_and_inside_the_report_are_passed_over() {
        let group = Group::parse(REPORT).unwrap();
        let pool = group.volume("pool").unwrap();
        assert_eq!((group.extent, group.free, pool.size), (Bytes::mib(4), Bytes::mib(8), Bytes::mib(4)));
        assert!(pool.is_thin_pool() && pool.zeroes_new_chunks() && pool.has_failed());
    }

    #[test]
    fn unreadable_output_is_never_an_empty_group() {
        for output in ["", r#"{"report": []}"#, &REPORT[..300], &REPORT.replace("\"lv\"", "\"other\"")] {
            assert!(Group::parse(output).is_err(), "{output}");
        }
    }
}
