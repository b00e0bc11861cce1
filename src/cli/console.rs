//! What the administrator's commands print and ask.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail, ensure};

/// Prints a line. Unlike `println!`, returns an error when the pipe is closed.
pub fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Colours the text, but only on a terminal, and not with NO_COLOR.
pub fn paint(text: &str, colour: Option<Colour>) -> String {
    let is_wanted = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    match colour.filter(|_| is_wanted) {
        Some(colour) => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
        None => text.into(),
    }
}

/// Replaces control characters. Labels and messages come from storage and from tenants, and must not drive the
/// terminal.
pub fn harmless(text: &str) -> String {
    text.replace(char::is_control, "?")
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    painted_table(&heading, rows.into_iter().map(|row| row.into_iter().map(|cell| (cell, None)).collect()))
}

/// Prints aligned columns. Cells past the last heading are left out.
pub fn painted_table(heading: &[&str], rows: impl Iterator<Item = Vec<(String, Option<Colour>)>>) -> Result<()> {
    let rows: Vec<Vec<_>> =
        std::iter::once(heading.iter().map(|&name| (name.into(), None)).collect()).chain(rows).collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.0.chars().count())).max();
    // The last column needs no padding.
    let widths: Vec<usize> = (1..heading.len()).filter_map(|next| width(next - 1)).chain([0]).collect();
    for row in &rows {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|((text, colour), width)| paint(&format!("{:width$}", harmless(text)), *colour));
        say(cells.collect::<Vec<_>>().join("   ").trim_end())?;
    }
    Ok(())
}

/// Asks on standard error, and fails unless the answer is yes.
pub async fn confirm(question: &str, already_agreed: bool) -> Result<()> {
    if already_agreed {
        return Ok(());
    }
    eprint!("{question} [y/N] ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    let agreed = answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
    ensure!(agreed, "nothing was changed; answer y, or pass --yes");
    Ok(())
}

pub fn warn(problems: &[String]) {
    for problem in problems {
        eprintln!("warning: {problem}");
    }
}

/// Prints the problems as warnings, and fails if there is any, so that the exit status says that the work is not
/// complete.
pub fn fail_on(problems: &[String]) -> Result<()> {
    warn(problems);
    if problems.is_empty() { Ok(()) } else { bail!("not everything could be done; see the warnings") }
}
