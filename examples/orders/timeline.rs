//! Records who was paying which order when, and draws it.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use tokio::fs;
use tokio::io::AsyncWriteExt;

use crate::ledger::Ledger;

const COLUMNS: u128 = 70;

struct Payment {
    order: u64,
    worker: char,
    time: Range<u128>,
}

/// Microseconds on a clock that all processes share.
pub fn now() -> u128 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

pub async fn record(ledger: &Ledger, order: u64, worker: char, start: u128) -> Result<()> {
    let line = format!("{order} {worker} {start} {}\n", now());
    let path = ledger.folder.join("timeline");
    let mut file = fs::File::options()
        .create(true)
        .append(true)
        .open(path)
        .await?;
    file.write_all(line.as_bytes()).await?;
    Ok(file.flush().await?)
}

pub async fn print(ledger: &Ledger, orders: &[u64]) -> Result<()> {
    let lines = fs::read_to_string(ledger.folder.join("timeline")).await?;
    let payments: Option<Vec<_>> = lines.lines().map(Payment::parse).collect();
    let payments = payments.context("the timeline is damaged")?;
    let start = payments
        .iter()
        .map(|span| span.time.start)
        .min()
        .unwrap_or_default();
    let length = payments
        .iter()
        .map(|span| span.time.end.saturating_sub(start))
        .max()
        .unwrap_or_default();
    for &order in orders {
        let symbol = |column| {
            let moment = start + length * column / COLUMNS;
            let mut paying = payments
                .iter()
                .filter(|span| span.order == order && span.time.contains(&moment));
            match (paying.next(), paying.next()) {
                (None, _) => '.',
                (Some(only), None) => only.worker,
                (Some(_), Some(_)) => '#',
            }
        };
        println!(
            "  order {order} {}",
            (0..COLUMNS).map(symbol).collect::<String>()
        );
    }
    println!("{:>80}", format!("{} ms", length / 1000));
    Ok(())
}

impl Payment {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        Some(Self {
            order: words.next()?.parse().ok()?,
            worker: words.next()?.parse().ok()?,
            time: words.next()?.parse().ok()?..words.next()?.parse().ok()?,
        })
    }
}
