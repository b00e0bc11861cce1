//! Operations, whose command is killed as soon as it has handed them to the controller.

use std::{
    fmt::Display,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::{
    Driver,
    api::{self, OPERATIONS},
    binary, eventually,
};

#[track_caller]
pub fn start_and_leave(args: &str) {
    let mut command = Command::new(binary("CISTERN_BIN"));
    command.args(args.split(' ')).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut said = String::new();
    let is_handed_over = lines.any(|line| {
        said += &line;
        line.starts_with("The controller does the work")
    });
    process.kill().and_then(|()| process.wait()).unwrap();
    assert!(is_handed_over, "{args}: {said}");
}

pub fn cancel(kind: &str, name: &str) {
    api::patch(kind, name, json!({"metadata": {"annotations": {"cistern.dev/cancel": "true"}}}));
}

pub fn step_of(kind: &str, name: &str) -> String {
    api::get(kind, name).unwrap()["spec"]["step"].as_str().unwrap().into()
}

pub fn has_ended(kind: &str, name: &str) -> bool {
    !api::get(kind, name).unwrap()["status"]["endedAt"].is_null()
}

/// Waits until its message or its error has these words.
pub async fn await_saying(kind: &str, name: &str, words: &str) {
    eventually(&format!("{kind} {name} say {words:?}"), async || {
        let status = &api::get(kind, name).unwrap()["status"];
        format!("{} {}", status["message"], status["error"]).contains(words)
    })
    .await;
}

/// Waits for its end and deletes it, as its command would. Gives its message.
pub async fn await_end(kind: &str, name: &str, phase: &str) -> String {
    eventually(&format!("{kind} {name} end"), async || has_ended(kind, name)).await;
    let status: Value = api::get(kind, name).unwrap()["status"].take();
    assert_eq!(status["phase"], phase, "{status}");
    api::delete(kind, name);
    status["message"].as_str().unwrap().into()
}

impl Driver {
    /// Starts an operation, and has this controller die at a crash point. False if all operations end before.
    pub async fn dies_during(&mut self, args: &str, point: impl Display) -> bool {
        if self.add_crash_points() {
            self.restart().await;
        }
        self.arm(point);
        start_and_leave(args);
        self.dies_before_the_end().await
    }

    /// Starts this controller again, to die at a crash point of the operations that are under way.
    pub async fn dies_again(&mut self, point: impl Display) -> bool {
        self.spawn();
        self.arm(point);
        self.dies_before_the_end().await
    }

    async fn dies_before_the_end(&mut self) -> bool {
        let is_open = |operation: Value| operation["status"]["endedAt"].is_null();
        eventually("the kill or the end", async || {
            self.place_of_death().is_some() || !OPERATIONS.into_iter().flat_map(api::list).any(is_open)
        })
        .await;
        let has_died = self.disarm().is_some();
        if has_died {
            self.exit_status().await;
        }
        has_died
    }
}
