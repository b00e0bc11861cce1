//! Prints a listing as a table, as JSON or as YAML.

use std::{fmt::Display, io::Write};

use anyhow::Result;
use serde::Serialize;

use super::{
    args::commands::Output,
    console::{self, Colour},
};
use crate::model::size::Bytes;

pub type Cell = (String, Option<Colour>);

/// Prints the rows in the chosen format. The last `wide` of the heading's columns are only for `-o wide`.
pub fn show<R: Serialize>(
    rows: &[R],
    output: Option<Output>,
    (heading, wide): (&[&str], usize),
    cells: impl Fn(&R) -> Vec<Cell>,
    nothing: &str,
) -> Result<()> {
    #[derive(Serialize)]
    struct List<'a, R> {
        items: &'a [R],
    }
    match output {
        Some(Output::Json) => console::say(serde_json::to_string_pretty(&List { items: rows })?),
        Some(Output::Yaml) => {
            Ok(std::io::stdout().write_all(serde_saphyr::to_string(&List { items: rows })?.as_bytes())?)
        }
        _ if rows.is_empty() => Ok(writeln!(std::io::stderr(), "{nothing}")?),
        Some(Output::Wide) => console::painted_table(heading, rows.iter().map(cells)),
        None => console::painted_table(&heading[..heading.len() - wide], rows.iter().map(cells)),
    }
}

pub fn plain(text: Option<impl Display>) -> Cell {
    (text.map_or_else(|| "-".into(), |text| text.to_string()), None)
}

pub fn size(size: Option<Bytes>) -> Cell {
    plain(size.map(Bytes::roughly))
}
