//! What the administrator's commands print and ask.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};

pub fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Labels come from storage, so control characters are not passed on to the terminal.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        say(cells.join("   ").trim_end().replace(char::is_control, "?"))?;
    }
    Ok(())
}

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

/// Makes the exit status say that the work is not complete.
pub fn fail_on(problems: &[String]) -> Result<()> {
    warn(problems);
    if problems.is_empty() { Ok(()) } else { bail!("not everything could be done; see the warnings") }
}
