//! Prints what `cistern explain` and `cistern doctor` have found.

use anyhow::{Result, ensure};

use super::console::{self, Colour, harmless, paint};
use crate::model::diagnosis::{Finding, Findings, Verdict};

/// Prints the findings, and fails if any is a fault.
pub fn print_findings(findings: &Findings) -> Result<()> {
    for Finding { verdict, subject, text, fix } in &findings.0 {
        let word = match verdict {
            Verdict::Ok => paint("ok  ", Some(Colour::Green)),
            Verdict::Notice => paint("note", Some(Colour::Yellow)),
            Verdict::Fault => paint("FAIL", Some(Colour::Red)),
        };
        console::say(format_args!("{word}  {}: {}", harmless(subject), harmless(text)))?;
        if let Some(fix) = fix {
            console::say(format_args!("      -> {}", harmless(fix)))?;
        }
    }
    let faults = findings.faults();
    ensure!(faults == 0, "{faults} {} found", if faults == 1 { "fault was" } else { "faults were" });
    console::say("No fault was found.")
}
