//! The findings that `cistern explain` and `cistern doctor` report: what was checked, the verdict, and the fix.

/// The result of one check.
pub struct Finding {
    pub verdict: Verdict,
    pub subject: String,
    pub text: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// Something that may matter, or that will pass by itself. A notice does not fail the command.
    Notice,
    Fault,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, subject: impl Into<String>, text: impl Into<String>) {
        self.0.push(Finding { verdict: Verdict::Ok, subject: subject.into(), text: text.into(), fix: None });
    }

    pub fn notice(&mut self, subject: impl Into<String>, text: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding {
            verdict: Verdict::Notice,
            subject: subject.into(),
            text: text.into(),
            fix: Some(fix.into()),
        });
    }

    pub fn fault(&mut self, subject: impl Into<String>, text: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding {
            verdict: Verdict::Fault,
            subject: subject.into(),
            text: text.into(),
            fix: Some(fix.into()),
        });
    }

    /// Adds a fault from an error message. Cistern's own errors give the fix after a semicolon; `otherwise` is the fix
    /// for a message that has none.
    pub fn error(&mut self, subject: impl Into<String>, message: &str, otherwise: &str) {
        let (text, fix) = message.split_once("; ").unwrap_or((message, otherwise));
        self.fault(subject, text, fix);
    }

    /// Adds the fault that `explain` has found nothing to explain.
    pub fn nothing_named(&mut self, name: impl std::fmt::Display) {
        let text = "it does not exist, nor does a snapshot or a shared volume of that name";
        self.fault(format!("claim {name}"), text, "check its name, and give its namespace with -n");
    }

    pub fn faults(&self) -> usize {
        self.0.iter().filter(|finding| finding.verdict == Verdict::Fault).count()
    }
}
