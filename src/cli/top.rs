//! `cistern top`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    args::commands::{Output, TopArgs},
    cluster::ClusterArgs,
    list::{Lister, bar},
    table::{Cell, plain, show},
};
use crate::{
    inventory::rows::Listing,
    model::{
        activity::{Io, Rates},
        row::VolumeRow,
    },
};

const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// In a large cluster, reading takes no more than this share of the time.
const PAUSE_PER_READ: u32 = 10;
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
const HEADING: [&str; 11] = [
    "NAMESPACE",
    "CLAIM",
    "NODE",
    "READS/S",
    "READ/S",
    "R-LATENCY",
    "WRITES/S",
    "WRITTEN/S",
    "W-LATENCY",
    "USED",
    "ID",
];

pub async fn run(cluster: &ClusterArgs, TopArgs { list: args, once }: TopArgs) -> Result<()> {
    let lister = Lister::connect(cluster, &args).await?;
    let is_live = !once && io::stdout().is_terminal() && matches!(args.output, None | Some(Output::Wide));
    loop {
        let started = Instant::now();
        let mut rows = lister.rows(&args, Listing::Volumes).await?;
        rows.retain(|row| row.io.is_some() || row.used_percent.is_some());
        if args.sort_by.is_none() {
            rows.sort_by_key(|row| Reverse(row.io.map(|Io { read, write }| read.iops + write.iops)));
        }
        if is_live {
            io::stdout().write_all(CLEAR_SCREEN).and_then(|()| io::stdout().flush())?;
        }
        show(&rows, args.output, (&HEADING, 1), cells, "No volume is mounted.")?;
        if !is_live {
            return Ok(());
        }
        tokio::time::sleep(LEAST_PAUSE.max(started.elapsed() * PAUSE_PER_READ)).await;
    }
}

fn cells(row: &VolumeRow) -> Vec<Cell> {
    let figures = |rates: Option<Rates>| {
        let latency = rates.filter(|rates| rates.iops > 0).map(|rates| Duration::from_micros(rates.latency_micros));
        [
            plain(rates.map(|rates| rates.iops)),
            plain(rates.map(|rates| rates.bytes_per_second.roughly())),
            plain(latency.map(|latency| format!("{:.2}ms", latency.as_secs_f64() * 1000.0))),
        ]
    };
    let names = [row.namespace.as_ref(), row.claim.as_ref().or(Some(&row.name)), row.node.as_ref()].map(plain);
    let (read, write) = row.io.map(|io| (io.read, io.write)).unzip();
    [&names[..], &figures(read), &figures(write), &[bar(row.used_percent), plain(row.id.as_ref())]].concat()
}
